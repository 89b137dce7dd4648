"""A `kubernetes` provider for a cluster that holds every object already.

It decides as pulumi-kubernetes does from 4.29 on, in `Configure` and `await.Creation`: a create fails, though not in a
preview, unless the variable `kubernetes:config:upsertExistingObjects` is "true".
"""

from integration.components import kubernetes_plugin
from tools.offline_plugins import server, values


class Provider(kubernetes_plugin.Provider):
    def configure(self, request):
        self._upserts = request.variables.get("kubernetes:config:upsertExistingObjects") == "true"
        return super().configure(request)

    def create(self, request):
        if not (request.preview or self._upserts):
            raise values.ProviderError("the object already exists")
        return super().create(request)


if __name__ == "__main__":
    server.Provider = Provider
    server.serve(kubernetes_plugin.AnyObject())
