import pytest

from integration.api import manifests
from monok8s.base.errors import Failure
from monok8s.kube.api import Api, ApiFailure


def test_any_object_is_created_and_read(servers, admin):
    api, path = Api.of_kubeconfig(servers.kubeconfig()), "/api/v1/namespaces/kube-system/secrets/any"
    secret = manifests.manifest("v1", "Secret", "any", "kube-system", stringData={"a": "b"})
    assert api.create(secret) == api.read(path) == admin.get(path)
    with pytest.raises(ApiFailure, match="already exists") as again:
        api.create(secret)
    admin.delete(path)
    with pytest.raises(ApiFailure) as gone:
        api.read(path)
    assert (again.value.code, gone.value.code) == (409, 404)
    with pytest.raises(Failure, match="no JSON object"):
        api.read("/livez")
