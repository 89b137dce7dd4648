"""A `kubernetes` provider that stores what it is given, and counts generations as the API server does."""

from pulumi.runtime.proto import provider_pb2 as rpc

from tools.offline_plugins import server, values


class AnyObject:
    replaced_by = frozenset()

    def configure(self):
        """There is no cluster."""

    def check(self, inputs):
        return inputs

    def new_id(self, name, inputs):
        return name

    def preview(self, inputs):
        return inputs | {"metadata": inputs["metadata"] | {"generation": values.UNKNOWN}}

    def apply(self, inputs, state, log):
        generation = state["metadata"]["generation"] + 1 if state else 1
        return inputs | {"metadata": inputs["metadata"] | {"generation": generation}}

    def delete(self, state, log):
        raise values.ProviderError("an object was deleted from the cluster")


class Provider(server.Provider):
    def _require_type(self, urn):
        """Every kind is welcome."""

    def check_config(self, request):
        return rpc.CheckResponse(inputs=request.news)


if __name__ == "__main__":
    server.Provider = Provider
    server.serve(AnyObject())
