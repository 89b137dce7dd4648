from integration.components.mocked import evaluate


def test_only_the_labs_hardware_and_the_copy_of_the_keys_have_a_delete():
    deletes = {command.name: command.inputs["delete"] for command in evaluate().commands if "delete" in command.inputs}
    assert {name: text.split()[-1] for name, text in deletes.items()} == {
        "keys-copy": "keep-keys",
        "fleet-lab": "lab-remove-network",
        "fleet-lab-cp1": "lab-remove-device",
        "fleet-lab-w1": "lab-remove-device",
        "fleet-lab-w2": "lab-remove-device",
    }


def test_kubernetes_objects_are_retained():
    objects = [resource for resource in evaluate().resources if resource.type.startswith("kubernetes:")]
    assert {resource.request.retainOnDelete for resource in objects} == {True}
