import shutil

from reconciler.scaffold.timer_environment import carried, left_out
from tests.testbed.project import LOCAL_FLEET, Project, task


def test_the_path_is_short_and_finds_the_same_programs(tmp_path):
    for name in ("mine/python3", "tools/sops", "games/chess", "system/git", "system/python3"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch(mode=0o755)
    whole = ":".join(str(tmp_path / folder) for folder in ("mine", "tools", "games", "system"))
    short = carried({"PATH": whole})["PATH"]
    assert "games" not in short
    for name in ("python3", "sops", "git"):
        assert shutil.which(name, path=short) == shutil.which(name, path=whole)


def test_the_places_of_keys_are_carried_whole_and_the_keys_are_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    environ = {"SOPS_AGE_KEY_FILE": "team.key", "KUBECONFIG": "a:/b", "SOPS_AGE_KEY": "x", "HF_TOKEN": "y"}
    assert carried(environ) == {
        "PATH": "/usr/bin:/bin",
        "SOPS_AGE_KEY_FILE": f"{tmp_path}/team.key",
        "KUBECONFIG": f"{tmp_path}/a:/b",
    }
    assert left_out(environ, ["HF_TOKEN", "SLACK_URL"], False) == ["HF_TOKEN", "SLACK_URL", "SOPS_AGE_KEY"]
    assert left_out(environ, ["HF_TOKEN", "SLACK_URL"], True) == ["HF_TOKEN", "SOPS_AGE_KEY"]


def test_a_stores_endpoint_is_carried_unless_it_holds_a_password_and_is_then_named():
    environ = {"AWS_ENDPOINT_URL_S3": "http://127.0.0.1:9000", "AWS_ENDPOINT_URL": "http://me:secret@127.0.0.1:9000"}
    assert carried(environ) == {"PATH": "/usr/bin:/bin", "AWS_ENDPOINT_URL_S3": "http://127.0.0.1:9000"}
    assert left_out(environ, [], False) == ["AWS_ENDPOINT_URL"]


def test_init_names_the_secrets_that_a_timer_would_lack(tmp_path):
    project = Project(tmp_path, env={"XDG_CONFIG_HOME": str(tmp_path / "config"), "HF_TOKEN": "hunter2"})
    settings = {"type": "settings", "name": "acme", "notify": "${{ secrets.SLACK_URL }}"}
    project.commit(settings, LOCAL_FLEET, task("fit", "true", env=["HF_TOKEN"]))
    for flag, advice in (("--cron", ". FILE;"), ("--systemd", "EnvironmentFile=")):
        done = project.run("init", flag)
        assert "HF_TOKEN, SLACK_URL" in done.stderr and advice in done.stderr
        assert "hunter2" not in done.stdout + done.stderr
    assert "loginctl enable-linger" in done.stderr


def test_the_library_path_is_carried_where_a_gpus_driver_may_need_it(tmp_path):
    environ = {"PATH": str(tmp_path), "LD_LIBRARY_PATH": "/usr/local/nvidia/lib64::/opt/lib"}
    assert "LD_LIBRARY_PATH" not in carried(environ)
    (tmp_path / "nvidia-smi").touch(0o755)
    assert carried(environ)["LD_LIBRARY_PATH"] == "/usr/local/nvidia/lib64:/opt/lib"
