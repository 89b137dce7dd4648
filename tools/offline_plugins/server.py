"""Pulumi's provider protocol, for a plugin with one resource type.

The SDK's own provider base hides secret marks and cannot send unknowns, so this speaks gRPC itself.
"""

import contextlib
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import grpc
from google.protobuf import empty_pb2, json_format, struct_pb2
from pulumi.runtime.proto import engine_pb2, plugin_pb2
from pulumi.runtime.proto import provider_pb2 as rpc

from tools.offline_plugins import children, values
from tools.offline_plugins.values import Properties, ProviderError

Log = Callable[[str], None]
MAX_MESSAGE_BYTES = 400 << 20
# A thread is started only when all others are busy, so this limit only stops a runaway.
MAX_THREADS = 1024


class Resource(Protocol):
    token: str
    replaced_by: frozenset[str]

    def configure(self) -> None: ...
    def check(self, inputs: Properties) -> Properties: ...
    def new_id(self, name: str, inputs: Properties) -> str: ...
    def preview(self, inputs: Properties) -> Properties: ...
    def apply(self, inputs: Properties, state: Properties | None, log: Log) -> Properties:
        """Creates the resource if there is no state, else updates it. Returns the new state."""

    def delete(self, state: Properties, log: Log) -> None: ...


def _decode(struct: struct_pb2.Struct) -> Properties:
    return {key: value for key, value in json_format.MessageToDict(struct).items() if value is not None}


def _encode(properties: Properties) -> struct_pb2.Struct:
    return json_format.ParseDict(properties, struct_pb2.Struct())


class Provider:
    def __init__(self, resource: Resource, version: str, engine: grpc.Channel) -> None:
        self._resource = resource
        self._version = version
        self._send_log: Callable[[engine_pb2.LogRequest], object] = engine.unary_unary(
            "/pulumirpc.Engine/Log", engine_pb2.LogRequest.SerializeToString
        )

    def _log_for(self, urn: str) -> Log:
        def log(line: str) -> None:
            # The command's pipe must be drained even if logging fails.
            with contextlib.suppress(grpc.RpcError):
                self._send_log(engine_pb2.LogRequest(severity=engine_pb2.INFO, message=line, urn=urn, ephemeral=True))

        return log

    def _require_type(self, urn: str) -> None:
        token = urn.split("::")[2].rpartition("$")[2]
        if token != self._resource.token:
            raise values.refuse(f"the resource type {token}")

    def plugin_info(self, _: empty_pb2.Empty) -> plugin_pb2.PluginInfo:
        return plugin_pb2.PluginInfo(version=self._version)

    def check_config(self, request: rpc.CheckRequest) -> rpc.CheckResponse:
        settings = {key: value for key, value in _decode(request.news).items() if not key.startswith("__")}
        values.require_supported(settings, ["version", "pluginDownloadURL"])
        return rpc.CheckResponse(inputs=request.news)

    def configure(self, _: rpc.ConfigureRequest) -> rpc.ConfigureResponse:
        self._resource.configure()
        return rpc.ConfigureResponse(acceptSecrets=True, supportsPreview=True)

    def check(self, request: rpc.CheckRequest) -> rpc.CheckResponse:
        self._require_type(request.urn)
        return rpc.CheckResponse(inputs=_encode(self._resource.check(_decode(request.news))))

    def diff(self, request: rpc.DiffRequest) -> rpc.DiffResponse:
        # The engine has already put the old values of `ignore_changes` into the new inputs.
        old, new = _decode(request.old_inputs), _decode(request.news)
        detailed = {}
        for key in values.changed_keys(old, new):
            kind = "ADD" if key not in old else "DELETE" if key not in new else "UPDATE"
            suffix = "_REPLACE" if key in self._resource.replaced_by else ""
            detailed[key] = rpc.PropertyDiff(kind=rpc.PropertyDiff.Kind.Value(kind + suffix), inputDiff=True)
        return rpc.DiffResponse(
            changes=rpc.DiffResponse.DIFF_SOME if detailed else rpc.DiffResponse.DIFF_NONE,
            diffs=list(detailed),
            replaces=[key for key in detailed if key in self._resource.replaced_by],
            detailedDiff=detailed,
            hasDetailedDiff=True,
        )

    def create(self, request: rpc.CreateRequest) -> rpc.CreateResponse:
        inputs = _decode(request.properties)
        if request.preview:
            return rpc.CreateResponse(properties=_encode(self._resource.preview(inputs)))
        state = self._resource.apply(inputs, None, self._log_for(request.urn))
        name = request.urn.split("::", 3)[3]
        return rpc.CreateResponse(id=self._resource.new_id(name, inputs), properties=_encode(state))

    def update(self, request: rpc.UpdateRequest) -> rpc.UpdateResponse:
        inputs = _decode(request.news)
        if request.preview:
            return rpc.UpdateResponse(properties=_encode(self._resource.preview(inputs)))
        state = self._resource.apply(inputs, _decode(request.olds), self._log_for(request.urn))
        return rpc.UpdateResponse(properties=_encode(state))

    def read(self, request: rpc.ReadRequest) -> rpc.ReadResponse:
        self._require_type(request.urn)
        return rpc.ReadResponse(id=request.id, properties=request.properties, inputs=request.inputs)

    def delete(self, request: rpc.DeleteRequest) -> empty_pb2.Empty:
        self._require_type(request.urn)
        self._resource.delete(_decode(request.properties), self._log_for(request.urn))
        return empty_pb2.Empty()

    def invoke(self, request: rpc.InvokeRequest) -> rpc.InvokeResponse:
        raise values.refuse(f"the function {request.tok}")

    def cancel(self, _: empty_pb2.Empty) -> empty_pb2.Empty:
        children.cancel()
        return empty_pb2.Empty()


def _handler(method: Callable[[Any], Any], request_type: Any) -> "grpc.RpcMethodHandler[Any, Any]":
    def handle(request: Any, context: grpc.ServicerContext) -> Any:
        try:
            return method(request)
        except ProviderError as error:
            context.abort(grpc.StatusCode.UNKNOWN, str(error))

    return grpc.unary_unary_rpc_method_handler(handle, request_type.FromString, lambda reply: reply.SerializeToString())


def serve(resource: Resource) -> None:
    """Serves the resource. The first argument is the plugin's version, and the last is the engine's address."""
    parent = os.getppid()
    if len(sys.argv) < 3:
        sys.exit("This is a Pulumi plugin, which only the Pulumi engine runs.")
    children.lead_group()
    engine = grpc.insecure_channel(sys.argv[-1], options=[("grpc.enable_http_proxy", 0)])
    provider = Provider(resource, sys.argv[1], engine)
    # The engine has a default for every other call.
    methods = {
        "GetPluginInfo": _handler(provider.plugin_info, empty_pb2.Empty),
        "CheckConfig": _handler(provider.check_config, rpc.CheckRequest),
        "Configure": _handler(provider.configure, rpc.ConfigureRequest),
        "Check": _handler(provider.check, rpc.CheckRequest),
        "Diff": _handler(provider.diff, rpc.DiffRequest),
        "Create": _handler(provider.create, rpc.CreateRequest),
        "Update": _handler(provider.update, rpc.UpdateRequest),
        "Read": _handler(provider.read, rpc.ReadRequest),
        "Delete": _handler(provider.delete, rpc.DeleteRequest),
        "Invoke": _handler(provider.invoke, rpc.InvokeRequest),
        "Cancel": _handler(provider.cancel, empty_pb2.Empty),
    }
    server = grpc.server(
        ThreadPoolExecutor(MAX_THREADS),
        handlers=[grpc.method_handlers_generic_handler("pulumirpc.ResourceProvider", methods)],
        options=[("grpc.max_receive_message_length", MAX_MESSAGE_BYTES)],
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    children.end_with(parent)
