"""The settings of DICOMweb, of a peer's rules and of a reverse proxy."""

import pytest

from kubnode.config import ConfigError
from kubnode.config.load import parse_config

SECRET = "hunter2-hunter2-hunter2"
CLOUD = '[peers.cloud]\nurl = "https://archive.example/dicom-web"\n'
PLAIN = CLOUD.replace("https", "http")
OAUTH = f'client_id = "a"\nclient_secret = "{SECRET}"\noauth_url = '
SENDER = f'sender_token = "{SECRET}"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'{PLAIN}token = "{SECRET}"', "url must start with https://"),
        (f'{CLOUD}{OAUTH}"http://login.example"', "oauth_url must start with https://"),
        (CLOUD.replace("//", f"//me:{SECRET}@"), "peers.cloud.url: leave out the user"),
        (CLOUD.replace("https://", ""), "peers.cloud.url: this is not a web address"),
        (f'{CLOUD}token = ["{SECRET}"]', "peers.cloud.token: should be text"),
        (f'{CLOUD}token = "{SECRET}"\nuser = "me"', "not both token and user"),
        (f'{CLOUD}user = "me"', "also needs password"),
        (f'{CLOUD}host = "a"', "url takes the place of host and port"),
        (CLOUD + SENDER, "first give the node a port, under [dicomweb]"),
        (f'{CLOUD}sender_token = "short"', "use at least 16 characters"),
        (f"dicomweb.port = 1\n{CLOUD}{SENDER}{CLOUD.replace('cloud', 'twin')}{SENDER}", "give each its own"),
        ('[dicomweb]\nhost = "0.0.0.0"\nport = 1', "dicomweb: give a certificate and key"),
        (
            f'{CLOUD}skip.bodypart = ["HIP"]',
            "peers.cloud.skip.bodypart: unknown key; did you mean body_part?",
        ),
        ('[console]\nproxy_user_header = "X-User"', "set proxy too"),
        ('[console]\nproxy = ["gateway"]', "is not an IP address or a network"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_quoted(text, message):
    with pytest.raises(ConfigError) as error:
        parse_config(text, None)
    assert message in str(error.value) and SECRET not in str(error.value)


def test_the_environment_gives_secrets_and_patterns_and_no_secret_is_shown(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBNODE_PEERS__CLOUD__TOKEN", SECRET)
    monkeypatch.setenv("KUBNODE_PEERS__CLOUD__SKIP__DESCRIPTION", "*left hip*, knee")
    config = parse_config(f'{CLOUD}ca = "ca.pem"', tmp_path / "kubnode.toml")
    peer = config.peers["cloud"]
    assert (peer.token.get_secret_value(), peer.ca) == (SECRET, tmp_path / "ca.pem")
    assert peer.skip.description == ("*left hip*", "knee")
    assert SECRET not in f"{config!r} {config.model_dump()} {config.model_dump_json()}"
