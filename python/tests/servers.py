"""Servers on loopback, which the tests start themselves."""

import contextlib
import datetime
import io
import ipaddress
import json
import logging
import socket
import threading
import time
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from moto.server import ThreadedMotoServer

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
PARQUET = {
    "InputFormat": "org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat",
    "SerdeInfo": {
        "SerializationLibrary": "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe"
    },
}


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        status, body, *headers = self.server.answer(self)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"content-length": len(body)} | dict(*headers)
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        self.close_connection |= self.command != "HEAD" and int(headers["content-length"]) > len(
            body
        )

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = respond

    def forward(self, url):
        request = urllib.request.Request(
            url + self.path, self.body or None, dict(self.headers), method=self.command
        )
        # Without a type, the body would go as a form, and moto would store nothing.
        request.add_header("Content-type", self.headers.get("content-type", "binary/octet-stream"))
        try:
            reply = DIRECT.open(request)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        headers = {name.lower(): value for name, value in reply.headers.items()}
        return (
            reply.status,
            reply.read(),
            {k: v for k, v in headers.items() if k not in ("connection", "transfer-encoding")},
        )


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, *_):
        """A client may hang up."""


@contextlib.contextmanager
def serving(answer, handler=Request):
    """`answer` turns a request into a status, a body and perhaps headers."""
    with Server(("127.0.0.1", 0), handler) as server:
        server.answer = answer
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def wait_for_port(port):
    for _ in range(1200):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise TimeoutError(f"Nothing listens on port {port}")


def parquet(**columns):
    pq.write_table(pa.table(columns), sink := io.BytesIO())
    return sink.getvalue()


class Aws:
    """S3, Glue and STS by moto, behind a proxy that notes each request and may answer it."""

    def __init__(self, stack):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        moto.start()
        stack.callback(moto.stop)
        self.direct = f"http://127.0.0.1:{moto.get_host_and_port()[1]}"
        DIRECT.open(f"{self.direct}/moto-api/reset", b"")
        self.requests, self.intercept = [], lambda request: None
        self.url = stack.enter_context(serving(self.answer))
        keys = {"aws_access_key_id": "the-key", "aws_secret_access_key": "the-secret"}
        self.options = keys | {"aws_endpoint": self.url, "aws_region": "us-east-1"}
        self.s3, self.glue = (
            boto3.client(name, "us-east-1", endpoint_url=self.direct, **keys)
            for name in ("s3", "glue")
        )
        self.s3.create_bucket(Bucket="lake")
        self.glue.create_database(DatabaseInput={"Name": "db"})

    def answer(self, request):
        reply = self.intercept(request) or request.forward(self.direct)
        action = request.headers.get("x-amz-target", "").removeprefix("AWSGlue.")
        self.requests.append(
            (action or request.path, dict(request.headers), request.body, reply[1])
        )
        return reply

    def replies(self, action):
        return [json.loads(reply) for name, _, _, reply in self.requests if name == action]

    def put(self, key, content, bucket="lake"):
        self.s3.put_object(Bucket=bucket, Key=key, Body=content)

    def table(self, columns, keys=None, partitions=None, name="t", storage=PARQUET, **more):
        """`partitions` maps values to addresses."""

        def typed(names):
            return [{"Name": name, "Type": kind} for name, kind in (names or {}).items()]

        stored = {"Columns": typed(columns), "Location": f"s3://lake/{name}"} | storage
        table = {"Name": name, "PartitionKeys": typed(keys), "StorageDescriptor": stored} | more
        self.glue.create_table(DatabaseName="db", TableInput=table)
        inputs = [
            {"Values": list(values), "StorageDescriptor": stored | {"Location": address}}
            for values, address in (partitions or {}).items()
        ]
        if inputs:
            self.glue.batch_create_partition(
                DatabaseName="db", TableName=name, PartitionInputList=inputs
            )


def certificates(folder):
    """Writes ca.pem, and cert.pem and key.pem for 127.0.0.1."""
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("ca", "cert")}
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    for name, extension in ("ca", x509.BasicConstraints(True, None)), ("cert", host):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={n}") for n in ("ca", name))
        draft = x509.CertificateBuilder(
            issuer,
            subject,
            keys[name].public_key(),
            x509.random_serial_number(),
            now - day,
            now + day,
        )
        signed = draft.add_extension(extension, False).sign(keys["ca"], hashes.SHA256())
        (folder / f"{name}.pem").write_bytes(signed.public_bytes(serialization.Encoding.PEM))
    form = (
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.NoEncryption(),
    )
    (folder / "key.pem").write_bytes(keys["cert"].private_bytes(*form))
