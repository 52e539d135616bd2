"""Real S3 and SFTP servers on loopback, with keys of their own."""

import secrets
import shutil
import socket
import subprocess

import pytest

from tests.support.processes import wait_for

BUCKET = "studies"


class ObjectStore:
    def __init__(self, folder):
        self.program = shutil.which("rclone")
        if not (
            self.program and b" s3 " in subprocess.run([self.program, "serve", "--help"], capture_output=True).stdout
        ):
            pytest.skip("rclone 1.65 or later is not on the PATH")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.folder, self.keys = folder, (secrets.token_hex(8), secrets.token_hex(16))
        (folder / BUCKET).mkdir(parents=True)
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": self.keys[0],
            "AWS_SECRET_ACCESS_KEY": self.keys[1],
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(folder / "none"),
            "AWS_SHARED_CREDENTIALS_FILE": str(folder / "none"),
            "AWS_MAX_ATTEMPTS": "1",
            "no_proxy": "127.0.0.1",
        }

    def start(self):
        address, keys = f"127.0.0.1:{self.port}", ",".join(self.keys)
        self.process = subprocess.Popen(
            [self.program, "serve", "s3", self.folder, "--addr", address, "--auth-key", keys, "--config", "/dev/null"],
            stderr=subprocess.DEVNULL,
        )
        wait_for(self._answers, 60)

    def _answers(self):
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self.process.kill()
        self.process.wait()


class SftpServer(ObjectStore):
    @property
    def url(self):
        return "sftp://{}:{}@127.0.0.1:{}/{}/first".format(*self.keys, self.port, BUCKET)

    def start(self):
        options = ["--addr", f"127.0.0.1:{self.port}", "--user", self.keys[0], "--pass", self.keys[1]]
        options += ["--config", "/dev/null", "--cache-dir", self.folder.with_name("keys"), "--authorized-keys", ""]
        self.process = subprocess.Popen(
            [self.program, "serve", "sftp", self.folder, *options], stderr=subprocess.DEVNULL
        )
        wait_for(self._answers, 60)
