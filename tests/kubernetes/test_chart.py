"""What needs no image, and so runs while that is built."""

import base64
import re

import pytest
import yaml

from tests.kubernetes.cluster import get, run
from tests.kubernetes.release import CHART, VALUES, helm

pytestmark = pytest.mark.usefixtures("folder")


def rendered(**values):
    text = helm("template", "sandlot", CHART, values=VALUES | values)
    return {each["kind"]: each for each in yaml.safe_load_all(text)}


def variables(**values):
    (server,) = rendered(**values)["DaemonSet"]["spec"]["template"]["spec"]["containers"]
    return {each["name"]: each.get("value") for each in server["env"]}


def test_it_passes_helms_lint():
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, values=VALUES)


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"image": ""}, "set image to"),
        ({"database": {}}, "set database.secret to"),
        ({"s3": {}}, "set s3.url, like"),
        ({"s3": {"url": "bucket"}}, "s3.url.*does not match"),
        ({"ingres": {}}, "'ingres' not allowed"),
        ({"ingress": {"tlsSecret": "certificate"}}, "set ingress.domain too"),
        ({"settings": {"port": 80}}, "settings.port is the chart's to set"),
        ({"settings": {"tls_cert": "/a"}}, "set ingress.tlsSecret"),
    ],
)
def test_a_missing_or_wrong_value_is_named(values, complaint):
    with pytest.raises(AssertionError, match=complaint):
        rendered(**values)


def test_settings_reach_the_server_as_they_were_written():
    settings = {"disk_mb": 2097152, "memory_overcommit": 1.5, "log_requests": False}
    settings |= {"guest_allow": ["10.1.0.0/16", "10.2.0.1:80"], "upstream_proxy": 'a"$(b)'}
    found = variables(settings=settings)
    assert [found[f"SANDLOT_{name.upper()}"] for name in settings] == [
        *("2097152", "1.5", "false", "10.1.0.0/16,10.2.0.1:80", 'a"$$(b)')
    ]
    assert found["SANDLOT_SHARED_VOLUMES"] == "false"


def test_a_domain_gives_a_wildcard_ingress_and_the_servers_addresses():
    assert "Ingress" not in rendered()
    ingress = {"domain": "example.com", "tlsSecret": "certificate"}
    spec, hosts = rendered(ingress=ingress)["Ingress"]["spec"], ["example.com", "*.example.com"]
    assert [rule["host"] for rule in spec["rules"]] == hosts
    assert spec["tls"] == [{"secretName": "certificate", "hosts": hosts}]
    found = variables(ingress=ingress)
    assert found["SANDLOT_DOMAIN"] == "example.com"
    assert found["SANDLOT_PUBLIC_URL"] == "https://example.com"


def test_generated_keys_outlast_an_upgrade_and_an_uninstall(cluster):
    def keys():
        data = get("secret", "other-sandlot-generated-keys")["data"]
        return {name: base64.b64decode(value).decode() for name, value in data.items()}

    values = VALUES | {"nodeSelector": {"no": "node"}, "settings": {"grpc_port": 8701}}
    helm("install", "other", CHART, values=values)
    first = keys()
    assert re.fullmatch(r"[0-9a-f]{64}", first["master-key"])
    assert re.fullmatch(r"e2b_[0-9a-f]{40}", first["api-key"])
    helm("upgrade", "other", CHART, values=values)
    run("helm", "uninstall", "other", "--no-hooks")
    helm("install", "other", CHART, values=values)
    run("helm", "uninstall", "other", "--no-hooks")
    assert keys() == first
