"""As much of Iceberg's REST protocol as DuckDB needs to write the tables of one namespace."""

import json
import time
import uuid
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlsplit

import duckdb


def duckdb_with_iceberg():
    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )
    for name in "httpfs", "avro", "iceberg":
        connection.load_extension(
            str(next(Path(str(files(f"duckdb_extension_{name}"))).rglob("*.duckdb_extension")))
        )
    return connection


class RestCatalog:
    def __init__(self, folder):
        self.folder, self.tables, self.vended = folder, {}, {}

    def create(self, name, version, columns, partitioned_by=()):
        fields = [
            {"id": n, "name": key, "type": kind, "required": False}
            for n, (key, kind) in enumerate(columns.items(), 1)
        ]
        keys = [
            {
                "source-id": list(columns).index(key) + 1,
                "field-id": n,
                "name": key,
                "transform": "identity",
            }
            for n, key in enumerate(partitioned_by, 1000)
        ]
        for part in "data", "metadata":
            (self.folder / name / part).mkdir(parents=True)
        self.tables[name] = {
            "format-version": version,
            "table-uuid": str(uuid.uuid4()),
            "location": str(self.folder / name),
            "last-sequence-number": 0,
            "last-updated-ms": int(time.time() * 1000),
            "last-column-id": len(fields),
            "last-partition-id": 999 + len(keys),
            "schemas": [{"type": "struct", "schema-id": 0, "fields": fields}],
            "partition-specs": [{"spec-id": 0, "fields": keys}, {"spec-id": 1, "fields": []}],
            "sort-orders": [{"order-id": 0, "fields": []}],
            "snapshots": [],
            "properties": {},
        } | dict.fromkeys(
            ["current-schema-id", "default-spec-id", "default-sort-order-id", "next-row-id"], 0
        )
        return self.tables[name]

    def __call__(self, request):
        match urlsplit(request.path).path.split("/")[2:]:
            case ["config"]:
                return 200, {"defaults": {}, "overrides": {"prefix": "main"}}
            case ["main", "namespaces"]:
                return 200, {"namespaces": [["db"]]}
            case ["main", "namespaces", "db"]:
                return 200, b"" if request.command == "HEAD" else {"namespace": ["db"]}
            case ["main", "namespaces", "db", "tables"]:
                # One table on each page.
                at = int(request.path.partition("pageToken=")[2] or 0)
                page = [
                    {"namespace": ["db"], "name": name} for name in list(self.tables)[at : at + 1]
                ]
                return 200, {"identifiers": page} | (
                    {"next-page-token": str(at + 1)} if page else {}
                )
            case ["main", "transactions", "commit"]:
                for change in json.loads(request.body)["table-changes"]:
                    self.commit(change["identifier"]["name"], change["updates"])
                return 204, b""
            case ["main", "namespaces", "db", "tables", name] if name in self.tables:
                self.commit(name, json.loads(request.body or "{}").get("updates", []))
                loaded = {
                    "metadata-location": str(self.save(name)),
                    "metadata": self.tables[name],
                } | self.vended
                return 200, b"" if request.command == "HEAD" else loaded
        return 404, {"error": {"message": "Not found", "type": "NoSuchTableException", "code": 404}}

    def commit(self, name, updates):
        table = self.tables[name]
        for update in updates:
            match update["action"]:
                case "add-snapshot":
                    table["snapshots"].append(snapshot := update["snapshot"])
                    table["last-sequence-number"] = snapshot["sequence-number"]
                    table["next-row-id"] += snapshot.get("added-rows", 0)
                case "set-snapshot-ref":
                    table["current-snapshot-id"] = update["snapshot-id"]
                case "add-schema":
                    table["schemas"].append(update["schema"])
                    table["last-column-id"] = max(
                        field["id"] for field in update["schema"]["fields"]
                    )
                case "set-current-schema":
                    table["current-schema-id"] = table["schemas"][-1]["schema-id"]

    def save(self, name):
        file = self.folder / name / f"metadata/{uuid.uuid4()}.metadata.json"
        file.write_text(json.dumps(self.tables[name]))
        return file
