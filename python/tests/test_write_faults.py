"""Writes to a store that answers as real ones sometimes do."""

import pytest
from conftest import rows

import datafusion_dpp

DENIED = 403, b"<Error><Code>AccessDenied</Code></Error>"


@pytest.fixture
def lake(aws):
    for p in (1, 2):
        aws.put(f"t/p={p}/a.csv", f"v\n{p}\n")
    return datafusion_dpp.connect("s3://lake", storage_options=aws.options)


def visible(aws):
    keys = (item["Key"] for item in aws.s3.list_objects_v2(Bucket="lake")["Contents"])
    return [key for key in keys if key.endswith(".csv")]


def test_a_copy_that_fails_under_status_200_replaces_nothing(aws, lake):
    failure = 200, b"<Error><Code>ServiceUnavailable</Code></Error>"
    aws.intercept = lambda request: request.headers["x-amz-copy-source"] and failure
    with pytest.raises(datafusion_dpp.StoreError):
        lake.sql("INSERT OVERWRITE t VALUES (9, 1)")
    assert visible(aws) == ["t/p=1/a.csv", "t/p=2/a.csv"]


def test_inserts_succeed_where_deletes_are_denied(aws, lake):
    aws.intercept = lambda request: request.command == "DELETE" and DENIED
    costs = []
    for v in (7, 8, 9):
        aws.requests.clear()
        lake.sql(f"INSERT INTO t VALUES ({v}, {v})")
        costs.append(len(aws.requests))
    assert rows(lake.sql("SELECT sum(v) FROM t")) == [(27,)]
    assert len(visible(aws)) == 5
    assert costs[2] < 2 * costs[0]


def test_a_store_needs_no_bulk_deletes(aws, lake):
    unknown = 400, b"<Error><Code>NotImplemented</Code></Error>"
    aws.intercept = lambda request: request.path.endswith("?delete") and unknown
    lake.sql("DELETE FROM t WHERE p = 1")
    assert visible(aws) == ["t/p=2/a.csv"]


def test_a_write_whose_outcome_is_unknown_has_its_own_kind(aws, lake):
    def refuse_from_the_commit_on(request):
        if request.command == "PUT" and request.path.endswith(".outcome"):
            request.forward(aws.direct)
            aws.intercept = lambda _: DENIED
            return DENIED

    aws.intercept = refuse_from_the_commit_on
    with pytest.raises(datafusion_dpp.WriteInDoubtError):
        lake.sql("INSERT INTO t VALUES (9, 1)")
    aws.intercept = lambda _: None
    assert rows(lake.sql("SELECT sum(v) FROM t")) == [(12,)]


def test_a_compaction_by_another_spelling_keeps_a_concurrent_insert(aws, lake):
    def insert_meanwhile(request):
        if request.command == "PUT" and request.path.endswith(".lease"):
            aws.intercept = lambda _: None
            aws.put("t/p=1/b.csv", "v\n9\n")

    aws.intercept = insert_meanwhile
    lake.sql("INSERT OVERWRITE t SELECT * FROM 's3a://lake/t/'")
    assert rows(lake.sql("SELECT count(*), sum(v) FROM t")) == [(3, 12)]
