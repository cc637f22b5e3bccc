"""Logging in to a REST catalog, and the credentials that it hands out."""

import itertools
import json
import time
from urllib.parse import parse_qs

import pyarrow as pa
import pytest
from conftest import rows
from pyiceberg.catalog import load_catalog
from rest_catalog import RestCatalog
from servers import serving

import datafusion_dpp

TOKEN = "the-granted-token"


@pytest.fixture
def catalog(tmp_path):
    def guarded(request):
        if reply := made.intercept(request):
            return reply
        if request.path == "/v1/oauth/tokens":
            made.grants.append(form := parse_qs(request.body.decode()))
            if form["client_secret"] == ["right&secret"]:
                return 200, {"access_token": TOKEN, "expires_in": made.lifetime}
            return 401, {"error": "invalid_client", "error_description": request.body.decode()}
        if request.headers["authorization"] != f"Bearer {TOKEN}":
            return 401, {
                "error": {
                    "type": "NotAuthorized",
                    "message": f"No to {request.headers['authorization']}",
                }
            }
        return made(request)

    made = RestCatalog(tmp_path)
    made.grants, made.lifetime, made.intercept = [], 3600, lambda request: None
    for name in "ab":
        made.create(name, 2, {"v": "long"})
    with serving(guarded) as made.url:
        yield made


def test_a_token_comes_from_an_option_or_a_variable(catalog, monkeypatch):
    by_option = datafusion_dpp.connect(catalog=catalog.url, catalog_options={"token": TOKEN})
    monkeypatch.setenv("DPP_CATALOG_TOKEN", TOKEN)
    for lake in by_option, datafusion_dpp.connect(catalog=catalog.url):
        assert [row[2] for row in rows(lake.sql("SHOW TABLES IN db"))] == ["a", "b"]


@pytest.mark.parametrize(("lifetime", "grants"), [(3600, 1), (0, 3)])
def test_client_credentials_get_a_token_and_renew_it(catalog, lifetime, grants):
    catalog.lifetime = lifetime
    lake = datafusion_dpp.connect(
        catalog=catalog.url, catalog_options={"credential": "me:right&secret"}
    )
    assert rows(lake.sql("SELECT count(*) FROM db.a")) == [(0,)]
    assert len(catalog.grants) == grants and catalog.grants[0]["client_id"] == ["me"]


@pytest.mark.parametrize(
    ("url", "options", "cause"),
    [
        ("{}", {"token": "hush-hush"}, "401"),
        ("{}", {"credential": "me:hush/hush"}, "invalid_client"),
        ("{}?token=hush", {}, "DPP_CATALOG_TOKEN"),
        ("http://me:hush@127.0.0.1:1", {}, "DPP_CATALOG_TOKEN"),
        ("{}", {"tokn": "hush"}, "no option 'tokn'"),
    ],
)
def test_a_refusal_shows_no_secret(catalog, url, options, cause):
    with pytest.raises(datafusion_dpp.Error, match=cause) as caught:
        datafusion_dpp.connect(catalog=url.format(catalog.url), catalog_options=options)
    assert "hush" not in f"{caught.value} {caught.value.__cause__}"


def table_on_s3(catalog, aws, tmp_path, **properties):
    keys = {
        "s3.access-key-id": "vended-id",
        "s3.secret-access-key": "vended-secret",
        "s3.region": "us-east-1",
    }
    writer = load_catalog(
        "test",
        type="sql",
        uri=f"sqlite:///{tmp_path}/.db",
        warehouse="s3://lake",
        **keys,
        **{"s3.endpoint": aws.direct},
    )
    writer.create_namespace("db")
    table = writer.create_table("db.a", pa.schema({"v": pa.int64()}), properties=properties)
    table.append(pa.table({"v": [7]}))
    catalog.tables["a"] = json.loads(table.metadata.model_dump_json())
    return keys


def test_a_table_is_read_with_the_credentials_that_come_with_it(
    catalog, aws, tmp_path, monkeypatch
):
    keys = table_on_s3(catalog, aws, tmp_path)
    catalog.vended = {
        "config": {"s3.endpoint": aws.url},
        "storage-credentials": [
            {"prefix": "s3://lake/db/a", "config": keys | {"s3.session-token": "vended-token"}},
            {"prefix": "s3://lake/db/another", "config": keys | {"s3.access-key-id": "wrong"}},
        ],
    }
    monkeypatch.delenv("AWS_ENDPOINT")
    # Whatever endpoint were chosen, a request could go only to the test's own server.
    lake = datafusion_dpp.connect(
        catalog=catalog.url,
        catalog_options={"token": TOKEN},
        storage_options={"proxy_url": aws.url, "proxy_excludes": "127.0.0.1"},
    )
    assert rows(result := lake.sql("SELECT v FROM db.a")) == [(7,)]
    assert all(
        "Credential=vended-id/" in headers["authorization"] for _, headers, *_ in aws.requests
    )
    assert "vended" not in result.explain() + str(
        rows(lake.sql("EXPLAIN VERBOSE SELECT v FROM db.a"))
    )


def connect(catalog, aws=None, **options):
    options = options or {"token": TOKEN}
    return datafusion_dpp.connect(
        catalog=catalog.url, catalog_options=options, storage_options=aws and aws.options
    )


def key_of(request):
    return request.headers["authorization"].partition("Credential=")[2].partition("/")[0]


@pytest.mark.parametrize("status", [401, 419])
def test_a_token_that_is_ended_early_is_replaced(catalog, status):
    lake, refusals = connect(catalog, credential="me:right&secret"), [(status, {})]
    catalog.intercept = lambda _: refusals and refusals.pop()
    assert rows(lake.sql("SELECT count(*) FROM db.a")) == [(0,)]
    assert len(catalog.grants) == 2


@pytest.mark.parametrize("says_when", [True, False])
def test_credentials_go_by_prefix_and_are_renewed(catalog, aws, tmp_path, says_when):
    keys = table_on_s3(catalog, aws, tmp_path, **{"write.data.path": "s3://lake/rows"})
    issues, current = itertools.count(), {}

    def hand_out(request):
        if "/tables/" in request.path:
            current.update(issue=next(issues), end=time.time() + 2)
            end = (
                {"s3.session-token-expires-at-ms": str(int(current["end"] * 1000))}
                if says_when
                else {}
            )
            catalog.vended["storage-credentials"] = [
                {
                    "prefix": f"s3://lake/{folder}",
                    "config": keys | end | {"s3.access-key-id": f"{folder}-{current['issue']}"},
                }
                for folder in ("db", "rows")
            ]

    def store(request):
        if (
            key_of(request) != f"{request.path.split('/')[2]}-{current['issue']}"
            or time.time() > current["end"]
        ):
            return 400, b"<Error><Code>ExpiredToken</Code></Error>"
        time.sleep(2.1 * ("/snap-" in request.path))

    catalog.intercept, aws.intercept = hand_out, store
    assert rows(connect(catalog, aws).sql("SELECT v FROM db.a")) == [(7,)]
    assert current["issue"] > 0


def test_signatures_and_headers(catalog, aws):
    def signed(request):
        assert "/eu-west-1/s3tables/aws4_request" in request.headers["authorization"]
        assert request.headers["x-project"] == "mine"
        if request.path == "/v1/config":
            return 200, {
                "defaults": {"header.X-Project": "theirs"},
                "overrides": {"prefix": "main", "header.X-Realm": "r"},
            }
        assert request.headers["x-realm"] == "r"
        return catalog(request)

    catalog.intercept = signed
    lake = connect(
        catalog,
        aws,
        **{"signing-name": "s3tables", "signing-region": "eu-west-1", "header.X-Project": "mine"},
    )
    assert rows(lake.sql("SELECT count(*) FROM db.a")) == [(0,)]


def test_the_catalog_s_own_configuration_is_followed(catalog):
    def configured(request):
        if request.path == "/v1/config":
            return 200, {
                "overrides": {
                    "uri": f"{catalog.url}/moved",
                    "prefix": "main",
                    "namespace-separator": "%2D",
                }
            }
        if request.headers["x-iceberg-access-delegation"]:
            return 400, {"error": {"message": "Nothing to hand out"}}
        assert request.path.startswith("/moved/")
        request.path = request.path.removeprefix("/moved").replace("/x-y/", "/db/")
        return catalog(request)

    catalog.intercept = configured
    lake = connect(catalog)
    assert rows(lake.sql('SELECT count(*) FROM "x.y".a')) == [(0,)]
    catalog.vended = {"config": {"scan-planning-mode": "server"}}
    with pytest.raises(datafusion_dpp.UnsupportedError, match="plan"):
        lake.sql("SELECT count(*) FROM db.a")
