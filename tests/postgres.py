"""A real Postgres server on loopback."""

import glob
import os
import shutil
import signal
import subprocess
import tempfile
import uuid

from support import eventually, free_port, missing


def _program(name):
    # Debian keeps the server's programs off PATH.
    found = shutil.which(name) or max(glob.glob(f"/usr/lib/postgresql/*/bin/{name}"), default=None)
    return found or missing("Postgres is not installed")


class PostgresServer:
    """Use it in a `with` block. `kill` and `start` restart it, and what was committed stays."""

    def __init__(self):
        self._initdb, self._postgres = _program("initdb"), _program("postgres")
        # Postgres refuses to run as root.
        self._options = {"user": "nobody"} if os.geteuid() == 0 else {}
        self.port = free_port()

    def __enter__(self):
        self._folder = tempfile.mkdtemp()  # pytest's folders are closed to other users
        if self._options:
            shutil.chown(self._folder, "nobody")
        self._options |= {"cwd": self._folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        flags = ["--auth=trust", "--username=postgres", "--no-sync", "--encoding=UTF8", "--locale=C"]
        subprocess.run([self._initdb, *flags, self._folder], check=True, **self._options)
        return self.start()

    def __exit__(self, *exc_info):
        self.kill()
        shutil.rmtree(self._folder)

    def start(self):
        flags = ["-D", self._folder, "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]
        self._process = subprocess.Popen([self._postgres, *flags], **self._options)
        eventually(self._is_up)
        return self

    def kill(self):
        """As in a crash: every connection is dropped at once."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def _is_up(self):
        import psycopg

        try:
            return self.query("SELECT 1")
        except psycopg.OperationalError:
            return False

    def query(self, statement, database="postgres"):
        import psycopg

        options = {"host": "127.0.0.1", "port": self.port, "user": "postgres", "dbname": database}
        with psycopg.connect(autocommit=True, **options) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def new_database(self):
        """An empty database, as an entry for Django's `DATABASES`."""
        name = f"site_{uuid.uuid4().hex}"
        self.query(f"CREATE DATABASE {name}")
        address = {"HOST": "127.0.0.1", "PORT": self.port, "USER": "postgres"}
        return {"ENGINE": "django.db.backends.postgresql", "NAME": name, **address}
