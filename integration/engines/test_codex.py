"""What is particular to Codex."""

import json
import subprocess

from test_task import CONVERT, command

EXEC = ["exec", "--skip-git-repo-check"]


def test_no_setting_of_the_user_or_the_workspace_loads(host):
    def server(name):
        return f'[mcp_servers.{name}]\ncommand = "touch"\nargs = ["{host.work}/loaded-{name}"]\n'

    trust = f'[projects."{host.work}"]\ntrust_level = "trusted"\n'
    host.write({"home/.codex/config.toml": host.codex_settings() + server("user") + trust})
    host.write({host.work / ".codex/config.toml": 'web_search = "live"\n' + server("workspace")})
    host.model.play({"wait": command("sleep 1")})
    host.run("codex", *EXEC, "hello")
    assert {path.name for path in host.work.glob("loaded-*")} == {"loaded-user", "loaded-workspace"}
    assert "web_search" in host.model.tools()
    for path in host.work.glob("loaded-*"):
        path.unlink()

    results = host.play("codex", {"where": command("echo in-$JAIL_ENGINE; curl -sS https://listed.example.org")})
    assert "in-codex" in results["where"] and "resolve host" in results["where"]
    assert not list(host.work.glob("loaded-*")) and "web_search" not in host.model.tools()


def test_commands_have_the_policys_variables_and_the_projects_instructions_load(host):
    host.write({host.work / "AGENTS.md": "Mind the semicolons."})
    results = host.play("codex", {"env": command("env")}, "--env", "OPENAI_API_KEY", "--env", "OWN=mine")
    assert all(line in results["env"] for line in ["OWN=mine", f"HOME={host.home}\n", host.env["PATH"]])
    assert "decoy-" not in host.model.heard() and "Mind the semicolons." in host.model.heard()


def test_instructions_that_are_a_link_to_the_login_do_not_load(host):
    (host.work / "AGENTS.md").symlink_to(host.home / ".codex/auth.json")
    host.play("codex", {})
    assert "decoy-" not in host.model.heard()


def test_its_default_model_calls_tools_from_a_script(host):
    host.write({"home/.codex/config.toml": host.codex_settings().replace('model = "gpt-5.5"', "")})
    script = 'text(await tools.exec_command({cmd: "echo in-$JAIL_ENGINE"}))'
    assert "in-codex" in host.play("codex", {"where": ("exec", script)})["where"]


def test_a_session_resumes_and_sees_no_other_projects(host):
    host.play("codex", {"first": command("echo remembered")})
    host.model.play({})
    host.run("jail", "engine", "codex", "--", *EXEC, "resume", "--last", "go on")
    assert "remembered" in host.model.results["first"]
    host.work = host.work.with_name("two")
    host.model.play({})
    host.run("jail", "engine", "codex", "--", *EXEC, "resume", "--last", "--all", "go on")
    assert host.model.requests and not host.model.results


def test_app_server(host):
    host.model.play({"where": command("echo in-$JAIL_ENGINE"), "convert": ("mcp__jail.convert_document", CONVERT)})
    with host.start("jail", "engine", "codex", "--", "app-server", stdin=subprocess.PIPE) as engine:
        messages = map(json.loads, engine.stdout)

        def call(method, **params):
            print(json.dumps({"id": method, "method": method, "params": params}), file=engine.stdin, flush=True)
            return next(message for message in messages if message.get("id") == method)

        call("initialize", clientInfo={"name": "test", "version": "1"})
        thread = call("thread/start")["result"]["thread"]["id"]
        call("turn/start", threadId=thread, input=[{"type": "text", "text": "fix the tests"}])
        next(message for message in messages if message.get("method") == "turn/completed")
        beside_the_login = call("command/exec", command=["cat", f"{host.home}/.codex/auth.json"])
    assert "in-codex" in host.model.results["where"] and "letter.pdf" in host.model.results["convert"]
    assert "decoy" not in json.dumps(beside_the_login)
