"""Pulumi.yaml, as far as `monok8s` reads it."""

from pathlib import Path

import yaml

from monok8s.base import documents, files
from monok8s.base.errors import Failure
from monok8s_pulumi.workstation import sources


def file() -> Path | None:
    """The one that Pulumi would find from the working directory, else the checkout's."""
    candidates = (directory / "Pulumi.yaml" for directory in (Path.cwd(), *Path.cwd().parents, sources.ROOT))
    return next((candidate for candidate in candidates if candidate.exists()), None)


def name(file: Path) -> str:
    """The file is Pulumi's, so it may have aliases, which `documents.from_yaml` refuses. No value is built from it."""
    try:
        if len(content := files.head(file, documents.MAX_YAML)) > documents.MAX_YAML:
            raise Failure(f"{file} is larger than {documents.MAX_YAML // 1024} KiB; make it shorter")
        top = yaml.compose(documents.whole_text(content, str(file)), yaml.SafeLoader)
    except OSError as error:
        raise Failure(f"{file} cannot be read ({error.strerror}); run this in the project's directory") from None
    except (yaml.YAMLError, RecursionError):
        raise Failure(f"{file} is not YAML; `pulumi about` says where") from None
    pairs = top.value if isinstance(top, yaml.MappingNode) else []
    names = [value.value for key, value in pairs if key.value == "name" and isinstance(value, yaml.ScalarNode)]
    if len(names) != 1 or not names[0]:
        raise Failure(f"{file} does not give the project one `name`; correct it")
    return str(names[0])
