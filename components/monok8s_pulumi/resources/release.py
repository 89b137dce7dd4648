"""The Release component, which builds the OS or takes it from an offline archive."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

import pulumi
import pulumi_docker as docker

from monok8s.model import minors
from monok8s.model.nodes import Node
from monok8s.model.versions import Version
from monok8s.upgrade.rules.plan import NodeUpgrade
from monok8s_pulumi.build import aptproxy, context, nodecontrol
from monok8s_pulumi.build.boot import loaders
from monok8s_pulumi.build.debian import pins
from monok8s_pulumi.build.fetch import lockfile
from monok8s_pulumi.build.recipe import Build, Recipe, kernel_of, part, tools_of
from monok8s_pulumi.build.releaseinputs import Source
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.lab import lab
from monok8s_pulumi.operations import offline
from monok8s_pulumi.resources import lostimages, outputs
from monok8s_pulumi.resources.keys import Keys
from monok8s_pulumi.resources.step import step
from monok8s_pulumi.steps.requests import BuilderRequest, BundleRequest, PushRequest


@dataclass(frozen=True, kw_only=True)
class ReleaseArgs:
    version: Version
    boards: Collection[str]
    """Each a built-in board's name, or a directory."""
    keys: Keys
    image: ImageConfig = field(default_factory=ImageConfig)
    bundle: str = ""
    """An offline archive from `monok8s bundle export`. With one, nothing is built."""


class Release(pulumi.ComponentResource):
    """Builds one version of the OS for each board. Its id is known without building."""

    recipe: Recipe
    boards: tuple[str, ...]
    supply: offline.Supply | None = None
    node_control_image: pulumi.Output[str] | None = None
    """The pushed image's name and digest, if `image.repository` is set and `bundle` is not."""

    def __init__(self, name: str, args: ReleaseArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("monok8s:index:Release", name, None, opts)
        plan = partial(Recipe.of, args.version, args.image, args.boards)
        if args.bundle:
            # Not in a step, which would not run again after the cache is deleted, and would put a path into the state.
            with outputs.as_run_error("bundle", OSError):
                unpack = not pulumi.runtime.is_dry_run()
                self.supply = offline.take(offline.path_of(args.bundle), plan, unpack=unpack)
        with outputs.as_run_error():
            if not lockfile.package_sets():
                pulumi.log.info(f"Pinning Debian's packages in {lockfile.shown()}. Commit that file.", self)
            self.recipe = self.supply.recipe if self.supply else plan()
            now = datetime.now(UTC)
            for warning in filter(None, (minors.support_warning(args.version, now.date()), pins.warning(now))):
                pulumi.log.warn(warning, self)
        self.boards = self.recipe.board_names
        if self.supply:
            for board in self.boards:
                self._bundle(f"{name}-{board}", board, args.keys, [])
        else:
            with outputs.as_run_error(f"the source cannot be copied to {context.COPY}, where Docker reads it", OSError):
                self._context = context.for_pulumi()
            self._source, self._context_digest = Source.read(), context.digest(self._context)
            self._request = BuilderRequest(recipe=self.recipe, boards=self.boards)
            self._builder = step(f"{name}-builder", "builder", self._request, self)
            for board in self.boards:
                self._build(f"{name}-{board}", board, args.keys)
            if (image := self.recipe.image).repository:
                with outputs.as_run_error():
                    request = PushRequest(image=nodecontrol.name(image.repository), apt_proxy=image.apt_proxy)
                pushed = step(f"{name}-push", "push-node-control", request, self, after=[self._builder])
                self.node_control_image = pushed.stdout
        self.register_outputs({"id": self.recipe.id})

    def require_bundles(self, upgrades: Sequence[NodeUpgrade], nodes: Sequence[Node]) -> None:
        """Refuses node upgrades whose release bundles are missing from the offline archive, if one is used."""
        if self.supply:
            with outputs.as_run_error("bundle", OSError):
                self.supply.require_upgrades(upgrades, nodes)

    def _build(self, name: str, board: str, keys: Keys) -> None:
        directory, source = self.recipe.folder(board), self._source
        architecture = directory.board.architecture
        tools = [self._image(name, tools_of(source, loader, architecture), []) for loader in loaders.WITH_TOOLS]
        parts = [self._image(name, part(target, directory, source), tools) for target in ("initramfs", "node-control")]
        if directory.board.kernel:
            parts.append(self._image(name, kernel_of(directory), []))
        root = self._image(name, self.recipe.root(board), parts)
        if board == lab.BOARD:
            self._image(name, part("lab", directory, source), parts)
        self._bundle(name, board, keys, [root])

    def _bundle(self, name: str, board: str, keys: Keys, after: list[pulumi.Resource]) -> None:
        request = keys.value.apply(lambda value: BundleRequest(keys=value, recipe=self.recipe, board=board))
        step(f"{name}-bundle", "bundle", request, self, after=after)

    def _image(self, prefix: str, build: Build, after: list[docker.Image]) -> docker.Image:
        name = f"{prefix}-{'firmware' if build.target == 'lab' else build.target}"
        # No Dockerfile reads CONTEXT. It is there so that the arguments in the state show whether a build is due.
        arguments = (
            build.arguments | aptproxy.variables(self.recipe.image.apt_proxy) | {"CONTEXT": self._context_digest}
        )
        return docker.Image(
            name,
            image_name=lostimages.restored(name, build, arguments, self._request, self._builder, after),
            skip_push=True,
            build=docker.DockerBuildArgs(
                context=self._context,
                dockerfile=f"{self._context}/{build.dockerfile}",
                target=build.target,
                args=arguments,
                platform=build.platform,
                network="host",
                builder_version=docker.BuilderVersion.BUILDER_BUILD_KIT,
            ),
            # A delete does nothing, but would need an engine, which a workstation with a `bundle` may lack.
            opts=pulumi.ResourceOptions(parent=self, depends_on=[self._builder, *after], retain_on_delete=True),
        )
