"""Drives the simulated Azure with Microsoft's SDK. fidelity/python_sdk.rs seeds it and runs this.

The SDK accepts unknown fields and bad dates without a word, so every check is of a value.
"""

import os
import unittest
from datetime import UTC, datetime
from typing import Any, TypeVar
from urllib.parse import urlsplit

from azure.core import MatchConditions
from azure.core.exceptions import HttpResponseError, ResourceNotFoundError
from azure.identity import ClientSecretCredential
from azure.mgmt.authorization.v2022_04_01 import AuthorizationManagementClient
from azure.mgmt.authorization.v2022_04_01.models import RoleAssignmentCreateParameters
from azure.mgmt.compute import ComputeManagementClient
from azure.mgmt.compute import models as vm_models
from azure.mgmt.containerservice import ContainerServiceClient
from azure.mgmt.network import NetworkManagementClient
from azure.mgmt.network.models import TagsObject
from azure.mgmt.resource.resources import ResourceManagementClient
from azure.mgmt.resource.resources.models import Tags, TagsPatchResource

T = TypeVar("T")

ENDPOINT = os.environ["AZURE_RESOURCE_MANAGER_ENDPOINT"]
SUBSCRIPTION = os.environ["AZURE_SUBSCRIPTION_ID"]
GROUP = "Nodes"
LOCATION = "westus2"
PROVIDERS = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/{GROUP}/providers"

if urlsplit(ENDPOINT).hostname != "127.0.0.1":
    raise SystemExit("this script changes resources, so it runs only against the simulator")

credential = ClientSecretCredential(
    os.environ["AZURE_TENANT_ID"],
    os.environ["AZURE_CLIENT_ID"],
    os.environ["AZURE_CLIENT_SECRET"],
    authority=ENDPOINT,
    disable_instance_discovery=True,
    connection_verify=os.environ["SSL_CERT_FILE"],
)
settings: dict[str, Any] = {
    "base_url": ENDPOINT,
    "credential_scopes": [f"{ENDPOINT}/.default"],
    "connection_verify": os.environ["SSL_CERT_FILE"],
    "polling_interval": 0.05,
}
compute = ComputeManagementClient(credential, SUBSCRIPTION, **settings)
network = NetworkManagementClient(credential, SUBSCRIPTION, **settings)
aks = ContainerServiceClient(credential, SUBSCRIPTION, **settings)
roles = AuthorizationManagementClient(credential, SUBSCRIPTION, **settings)
resources = ResourceManagementClient(credential, SUBSCRIPTION, **settings)


def present(value: T | None) -> T:
    assert value is not None
    return value


def code_of(error: HttpResponseError) -> str | None:
    return present(error.error).code


def scale_set(mode: str, capacity: int, image: str) -> vm_models.VirtualMachineScaleSet:
    subnet = {"id": f"{PROVIDERS}/Microsoft.Network/virtualNetworks/net/subnets/nodes"}
    nic = {
        "name": "nic",
        "properties": {"ipConfigurations": [{"name": "ip", "properties": {"subnet": subnet}}]},
    }
    profile = {
        "osProfile": {"computerNamePrefix": "pool", "customData": "c2VjcmV0"},
        "storageProfile": {"imageReference": {"communityGalleryImageId": image}},
        "networkProfile": {"networkApiVersion": "2020-11-01", "networkInterfaceConfigurations": [nic]},
    }
    return vm_models.VirtualMachineScaleSet(
        {
            "location": LOCATION,
            "sku": {"name": "Small", "capacity": capacity},
            "properties": {
                "orchestrationMode": mode,
                "platformFaultDomainCount": 1,
                "virtualMachineProfile": profile,
            },
        }
    )


class VirtualMachines(unittest.TestCase):
    def change_identity(self, kind: str, entries: dict[str, Any]) -> vm_models.VirtualMachineIdentity:
        ids = f"{PROVIDERS}/Microsoft.ManagedIdentity/userAssignedIdentities"
        named = {f"{ids}/{name}": entry for name, entry in entries.items()}
        change = vm_models.VirtualMachineUpdate({"identity": {"type": kind, "userAssignedIdentities": named}})
        return present(compute.virtual_machines.begin_update(GROUP, "b", change).result().identity)

    def test_identities_are_merged_and_their_type_is_replaced(self) -> None:
        both = self.change_identity("SystemAssigned, UserAssigned", {"One": {}, "Two": {}})
        self.assertIsNotNone(both.principal_id)
        user = self.change_identity("UserAssigned", {"one": None, "Three": {}})
        self.assertIsNone(user.principal_id)
        names = {key.rsplit("/", 1)[1] for key in present(user.user_assigned_identities)}
        self.assertEqual(names, {"two", "three"})

    def test_tags_are_replaced_under_an_etag_or_merged_without(self) -> None:
        before = compute.virtual_machines.get(GROUP, "A")
        change = vm_models.VirtualMachineUpdate(tags={"Team": "blue"})
        condition: dict[str, Any] = {"etag": before.etag, "match_condition": MatchConditions.IfNotModified}
        after = compute.virtual_machines.begin_update(GROUP, "a", change, **condition).result()
        self.assertEqual((after.tags, after.provisioning_state), ({"Team": "blue"}, "Succeeded"))
        with self.assertRaises(HttpResponseError) as stale:
            compute.virtual_machines.begin_update(GROUP, "a", change, **condition)
        self.assertEqual(stale.exception.status_code, 412)

        merge = TagsPatchResource(operation="Merge", properties=Tags(tags={"merged": "yes"}))
        merged = resources.tags.begin_update_at_scope(present(after.id).lstrip("/"), merge).result()
        self.assertEqual(merged.properties.tags, {"Team": "blue", "merged": "yes"})

    def test_nics_disks_and_extensions_take_tags(self) -> None:
        tags = {"team": "red"}
        nic = network.network_interfaces.update_tags(GROUP, "a", TagsObject(tags=tags))
        disk = compute.disks.begin_update(GROUP, "a", vm_models.DiskUpdate(tags=tags)).result()
        change = vm_models.VirtualMachineExtensionUpdate(tags=tags)
        extension = compute.virtual_machine_extensions.begin_update(GROUP, "a", "billing", change).result()
        self.assertEqual([nic.tags, disk.tags, extension.tags], [tags] * 3)

    def test_a_listing_is_paged(self) -> None:
        pages = [
            [disk.name for disk in page] for page in compute.disks.list_by_resource_group(GROUP).by_page()
        ]
        self.assertEqual(pages[0], ["a", "b"])
        self.assertEqual(pages[-1][-1], "limited")

    def test_a_deleted_vm_is_not_found(self) -> None:
        compute.virtual_machines.begin_delete(GROUP, "c", force_deletion=True).result()
        with self.assertRaises(ResourceNotFoundError):
            compute.virtual_machines.get(GROUP, "c")

    def test_a_failed_operation_raises_its_code(self) -> None:
        with self.assertRaises(HttpResponseError) as failure:
            compute.virtual_machines.begin_update(
                GROUP, "doomed", vm_models.VirtualMachineUpdate(tags={})
            ).result()
        self.assertEqual(code_of(failure.exception), "AllocationFailed")

    def test_a_throttled_read_is_retried(self) -> None:
        self.assertEqual(compute.virtual_machines.get(GROUP, "limited").name, "limited")


class ScaleSets(unittest.TestCase):
    def test_uniform_instances_keep_their_model_until_upgraded(self) -> None:
        sets, instances = compute.virtual_machine_scale_sets, compute.virtual_machine_scale_set_vms

        def latest() -> dict[str | None, bool | None]:
            return {vm.instance_id: vm.latest_model_applied for vm in instances.list(GROUP, "uniform")}

        sets.begin_create_or_update(GROUP, "uniform", scale_set("Uniform", 2, "old")).result()
        changed = sets.begin_create_or_update(GROUP, "uniform", scale_set("Uniform", 3, "new")).result()
        self.assertIsNone(changed.virtual_machine_profile.os_profile.custom_data)
        self.assertEqual(latest(), {"0": False, "1": False, "2": True})

        sets.begin_update_instances(GROUP, "uniform", {"instanceIds": ["0"]}).result()
        sets.begin_delete_instances(GROUP, "uniform", {"instanceIds": ["1"]}).result()
        instances.begin_delete(GROUP, "uniform", "2").result()
        self.assertEqual(latest(), {"0": True})
        self.assertEqual(present(sets.get(GROUP, "uniform").sku).capacity, 1)

    def test_flexible_members_are_plain_vms(self) -> None:
        sets = compute.virtual_machine_scale_sets
        made = sets.begin_create_or_update(GROUP, "flexible", scale_set("Flexible", 1, "image")).result()
        sets.begin_update(
            GROUP, "flexible", vm_models.VirtualMachineScaleSetUpdate({"sku": {"capacity": 3}})
        ).result()
        in_set = f"'virtualMachineScaleSet/id' eq '{made.id}'"
        members = compute.virtual_machines.list(GROUP, filter=in_set)
        self.assertEqual([present(vm.hardware_profile).vm_size for vm in members], ["Small"] * 3)
        sets.begin_delete(GROUP, "flexible").result()
        self.assertEqual(list(compute.virtual_machines.list(GROUP, filter=in_set)), [])

    def test_a_role_is_assigned(self) -> None:
        scope, name = f"subscriptions/{SUBSCRIPTION}", "00000000-0000-4000-8000-000000000001"
        grant = RoleAssignmentCreateParameters(role_definition_id="role", principal_id="principal")
        roles.role_assignments.create(scope, name, grant)
        self.assertEqual(roles.role_assignments.get(scope, name).principal_id, "principal")


class OtherResources(unittest.TestCase):
    def test_a_machine_is_put_back_whole(self) -> None:
        machine = aks.machines.get(GROUP, "cluster", "pool", "machine")
        properties = present(machine.properties)
        properties.tags = {"team": "green"}
        condition: dict[str, Any] = {
            "etag": properties.e_tag,
            "match_condition": MatchConditions.IfNotModified,
        }
        put = aks.machines.begin_create_or_update(GROUP, "cluster", "pool", "machine", machine, **condition)
        self.assertEqual(present(put.result().properties).tags, {"team": "green"})

    def test_images_and_sizes_are_listed(self) -> None:
        (version,) = compute.community_gallery_image_versions.list(LOCATION, "gallery", "image")
        self.assertEqual(
            present(version.properties).published_date, datetime(2025, 1, 2, 3, 4, 5, tzinfo=UTC)
        )
        (image,) = aks.container_service.list_node_image_versions(LOCATION)
        self.assertEqual(image.full_name, "AKSUbuntu-2404gen2containerd-202501.02.0")
        (size,) = compute.resource_skus.list(filter=f"location eq '{LOCATION}'")
        self.assertEqual(present(size.capabilities)[0].value, "2")

    def test_subnets_and_encryption_sets_are_read(self) -> None:
        self.assertEqual(network.subnets.get(GROUP, "net", "nodes").provisioning_state, "Succeeded")
        self.assertEqual(compute.disk_encryption_sets.get(GROUP, "keys").name, "keys")


if __name__ == "__main__":
    unittest.main()
