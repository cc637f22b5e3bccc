"""Logging in to AWS as its own tools do, and the other clouds' URLs."""

import contextlib
import hashlib
import json
import re
import ssl
import sys

import pytest
from command import Command
from servers import Aws, Request, certificates, parquet, serving

READ = ["-c", "SELECT sum(v) FROM 's3://lake/t'"]


@pytest.fixture
def dpp(tmp_path):
    return Command(tmp_path)


@pytest.fixture
def aws(dpp):
    with contextlib.ExitStack() as stack:
        made = Aws(stack)
        made.put("t/p=1/f.parquet", parquet(v=[7]))
        dpp.variables = {"AWS_ENDPOINT_URL": made.url}
        (dpp.home / ".aws").mkdir()
        yield made


def signers(aws):
    """The key and the region of each request to S3."""
    headers = [headers for path, headers, *_ in aws.requests if path.startswith("/lake")]
    return {
        re.search(r"Credential=([^/]+)/\d+/([^/]+)", one["authorization"]).groups()
        for one in headers
    }


def configure(dpp, config, credentials=""):
    (dpp.home / ".aws/config").write_text(config)
    (dpp.home / ".aws/credentials").write_text(credentials)


def keys(*profiles):
    return "".join(
        f"[{name}]\naws_access_key_id = of-{name}\naws_secret_access_key = hush\n"
        for name in profiles
    )


def make_public(aws):
    public = {
        "Effect": "Allow",
        "Principal": "*",
        "Action": "s3:*",
        "Resource": ["arn:aws:s3:::lake", "arn:aws:s3:::lake/*"],
    }
    aws.s3.put_bucket_policy(
        Bucket="lake", Policy=json.dumps({"Version": "2012-10-17", "Statement": [public]})
    )


def test_profiles(dpp, aws):
    configure(dpp, "[profile work]\nregion = eu-north-1", keys("default", "work"))
    for variables, signer in [
        ({}, ("of-default", "us-east-1")),
        ({"AWS_PROFILE": "work"}, ("of-work", "eu-north-1")),
        ({"AWS_REGION": "eu-west-1"}, ("of-work", "eu-west-1")),
        ({"AWS_ACCESS_KEY_ID": "given", "AWS_SECRET_ACCESS_KEY": "hush"}, ("given", "eu-west-1")),
    ]:
        dpp.variables |= variables
        aws.requests.clear()
        assert dpp.rows(*READ) == ["7"] and signers(aws) == {signer}
    dpp.variables = {"AWS_ENDPOINT_URL": aws.url, "AWS_PROFILE": ""}
    assert dpp.rows(*READ) == ["7"]
    dpp.variables |= {
        "AWS_ACCESS_KEY_ID": "a\n",
        "AWS_SECRET_ACCESS_KEY": "b\n",
        "AWS_SESSION_TOKEN": "c\n",
    }
    assert dpp.rows(*READ) == ["7"]
    dpp.variables = {"AWS_ENDPOINT_URL": aws.url.removeprefix("http://")}
    assert "endpoint must be" in dpp.error(*READ)
    dpp.variables = {"AWS_PROFILE": "typo"}
    assert "no profile 'typo'" in dpp.error(*READ)


def test_a_credential_process_runs_once_and_serves_glue_too(dpp, aws):
    granted = json.dumps({"Version": 1, "AccessKeyId": "of-process", "SecretAccessKey": "hush"})
    (dpp.home / "login.py").write_text(f"open('runs', 'a').write('x'); print({granted!r})")
    configure(dpp, f"[default]\ncredential_process = {sys.executable} login.py")
    aws.table({"v": "bigint"})
    assert dpp.rows("--catalog=glue://", "-c", "SELECT v FROM db.t") == ["7"]
    assert all(
        "Credential=of-process/" in headers["authorization"] for _, headers, *_ in aws.requests
    )
    assert (dpp.home / "runs").read_text() == "x"


def test_an_assumed_role(dpp, aws):
    configure(
        dpp,
        "[default]\nrole_arn = arn:aws:iam::123456789012:role/reader\nsource_profile = base",
        keys("base"),
    )
    assert dpp.rows(*READ) == ["7"]
    [reply] = (reply for _, _, body, reply in aws.requests if b"Action=AssumeRole" in body)
    assert {key for key, _ in signers(aws)} == set(
        re.findall("<AccessKeyId>(.*?)<", reply.decode())
    )


def test_single_sign_on(dpp, aws):
    start = "https://company.invalid/start"
    configure(
        dpp,
        f"[default]\nsso_start_url = {start}\nsso_region = us-east-1\n"
        "sso_account_id = 1\nsso_role_name = reader",
    )
    assert "log in" in dpp.error(*READ)
    (cache := dpp.home / ".aws/sso/cache").mkdir(parents=True)
    session = {"accessToken": "hush", "expiresAt": "2999-01-01T00:00:00Z"}
    (cache / f"{hashlib.sha1(start.encode()).hexdigest()}.json").write_text(json.dumps(session))
    role = {
        "accessKeyId": "of-sso",
        "secretAccessKey": "hush",
        "sessionToken": "hush",
        "expiration": 32 * 10**12,
    }
    aws.intercept = lambda request: (
        "/federation/" in request.path and (200, {"roleCredentials": role})
    )
    assert dpp.rows(*READ) == ["7"] and signers(aws) == {("of-sso", "us-east-1")}


def test_without_credentials_the_error_names_the_ways(dpp, aws):
    asked = []
    with serving(lambda request: asked.append(request.path) or (403, b"")) as machine:
        dpp.variables |= {
            "AWS_EC2_METADATA_DISABLED": None,
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": machine,
        }
        error = dpp.error(*READ)
    assert all(way in error for way in ("AWS_ACCESS_KEY_ID", "AWS_PROFILE", "--anonymous"))
    assert len(asked) == 1 and not aws.requests

    dpp.variables["AWS_EC2_METADATA_DISABLED"] = "true"
    make_public(aws)
    assert dpp.rows("--anonymous", *READ) == ["7"]
    assert not any("authorization" in headers for _, headers, *_ in aws.requests)


def test_the_region_is_found_unless_it_or_an_endpoint_is_given(dpp, aws):
    certificates(dpp.home)
    tls, hosts = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), set()
    tls.load_cert_chain(dpp.home / "cert.pem", dpp.home / "key.pem")

    class Tunnel(Request):
        """A proxy that answers for every host itself."""

        def do_CONNECT(self):
            hosts.add(self.path)
            self.send_response_only(200)
            self.end_headers()
            Request(
                tls.wrap_socket(self.connection, server_side=True), self.client_address, self.server
            )
            self.close_connection = True

    def answer(request):
        return (
            (200, b"", {"x-amz-bucket-region": "eu-north-1"})
            if request.path == "/"
            else aws.answer(request)
        )

    with serving(answer, Tunnel) as proxy:
        dpp.variables = {
            "AWS_PROXY_URL": proxy,
            "AWS_PROXY_EXCLUDES": "127.0.0.1",
            "AWS_ALLOW_INVALID_CERTIFICATES": "true",
            "AWS_ENDPOINT_URL": None,
        }
        for config, variables, expected in [
            ("", {}, {"lake.s3.amazonaws.com:443", "s3.eu-north-1.amazonaws.com:443"}),
            (f"endpoint_url = {aws.url}", {}, set()),
            (f"services = s\n[services s]\ns3 =\n  endpoint_url = {aws.url}", {}, set()),
            ("", {"AWS_REGION": "eu-west-1"}, {"s3.eu-west-1.amazonaws.com:443"}),
        ]:
            configure(dpp, f"[default]\n{config}", keys("default"))
            dpp.variables |= variables
            hosts.clear()
            assert dpp.rows(*READ) == ["7"] and hosts == expected


@pytest.mark.parametrize("part", ["list-type", "f.parquet"])
def test_a_reply_that_breaks_off_is_asked_for_again(dpp, aws, part):
    broken = []

    def break_off(request):
        if part in request.path and len(broken) < 2:
            status, body, headers = request.forward(aws.direct)
            broken.append(request.path)
            return status, body[:20], headers | {"content-length": len(body)}

    aws.intercept = break_off
    configure(dpp, "", keys("default"))
    assert dpp.rows(*READ) == ["7"] and len(broken) == 2


def test_hadoop_s_names_for_the_stores(dpp, aws):
    configure(dpp, "", keys("default"))
    make_public(aws)
    # Google's store lists and reads as S3 does.
    account = {
        "gcs_base_url": aws.url,
        "disable_oauth": True,
        "client_email": "",
        "private_key": "",
        "private_key_id": "",
    }
    dpp.variables |= {
        "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account),
        "GOOGLE_ALLOW_HTTP": "true",
    }
    for scheme in "s3a", "gs", "gcs":
        assert dpp.rows("-c", f"SELECT sum(v) FROM '{scheme}://lake/t'") == ["7"]
