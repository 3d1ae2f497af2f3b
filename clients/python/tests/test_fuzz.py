"""Schemathesis, against the real server and its own OpenAPI document."""

import subprocess
import sys
from pathlib import Path

import pytest
from harness import Host

# Only a harmless program may run, whatever words are made up.
SETTINGS = """
endpoints.processes.commands = ["true"]
endpoints.watch.maxDuration = "100ms"
"""
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth"


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(one_host: Host, tmp_path: Path) -> None:
    for name in ("0", "a/0", "00"):
        one_host.file(f"work/{name}")
    server = one_host.serve(SETTINGS)
    options = ["--checks", CHECKS, "--seed", "1", "--max-examples", "60", "--phases", "examples,coverage,fuzzing"]
    header = f"Authorization: Bearer {one_host.token}"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/v1/openapi.json", "-H", header, *options]
    ran = subprocess.run(command, cwd=tmp_path, env=one_host.env, capture_output=True, text=True, timeout=200)
    assert ran.returncode == 0, ran.stdout + ran.stderr

    calls = server.audit()
    print(len(calls), "calls")
    assert [call for call in calls if call.get("status", 0) >= 500 or call.get("code") == "internal"] == []
    assert {call.get("endpoint") for call in calls} >= {it.id for it in server.client.capabilities().endpoints}
    assert {"upload", "list", "search", "archive", "run", "start"} <= {
        line["endpoint"] for line in server.audit("start")
    }
