"""The tests' own way to the API, which shares no code with the one under test."""

import json

from monok8s.model import names

OURS = f"/apis/{names.API_VERSION}/namespaces/{names.NAMESPACE}"
UPGRADES, PROGRESSES = f"{OURS}/osupgrades", f"{OURS}/osupgradeprogresses"
CONFIGS = f"{OURS}/monoksconfigs"
NODES = "/api/v1/nodes"
EVENTS = f"/api/v1/namespaces/{names.NAMESPACE}/events"
ROUTE_TABLE = f"/api/v1/namespaces/{names.NAMESPACE}/configmaps/{names.ROUTE_TABLE}"
LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{names.NAMESPACE}/leases"


class Refused(Exception):
    def __init__(self, response):
        super().__init__(f"{response.status_code} {response.json()['message']}")


def collection(manifest):
    version, kind = manifest["apiVersion"], manifest["kind"].lower()
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    namespace = manifest["metadata"].get("namespace")
    plural = f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}es" if kind.endswith("s") else f"{kind}s"
    return f"{root}/namespaces/{namespace}/{plural}" if namespace else f"{root}/{plural}"


class Client:
    def __init__(self, http):
        self.http = http

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()

    def ask(self, method, path, body=None, headers=None, **query):
        response = self.http.request(method, path, json=body, headers=headers, params=query)
        if response.is_error:
            raise Refused(response)
        return response.json()

    def get(self, path):
        return self.ask("GET", path)

    def list(self, path, **query):
        return {item["metadata"]["name"]: item for item in self.ask("GET", path, **query)["items"]}

    def create(self, manifest):
        """Returns the object's path."""
        made = self.ask("POST", collection(manifest), manifest, fieldValidation="Strict")
        return f"{collection(manifest)}/{made['metadata']['name']}"

    def patch(self, path, patch, **query):
        return self.ask("PATCH", path, patch, {"Content-Type": "application/merge-patch+json"}, **query)

    def may_patch(self, path, patch):
        try:
            return bool(self.patch(path, patch, dryRun="All"))
        except Refused:
            return False

    def delete(self, path):
        response = self.http.delete(path, params={"gracePeriodSeconds": 0})
        if response.is_error and response.status_code != 404:
            raise Refused(response)

    def revision(self):
        return self.get(NODES)["metadata"]["resourceVersion"]

    def history(self, path, since):
        """Every version, oldest first, that the collection's objects have had after that revision."""
        latest = {item["metadata"]["resourceVersion"] for item in self.list(path).values()}
        awaited, versions = {version for version in latest if int(version) > int(since)}, []
        with self.http.stream("GET", path, params={"watch": "1", "resourceVersion": since}) as response:
            lines = response.iter_lines()
            while awaited:
                versions.append(json.loads(next(lines))["object"])
                awaited.discard(versions[-1]["metadata"]["resourceVersion"])
        return versions
