"""What one document may say, and what its author is told when it says something else."""

import pytest

from reconciler.spec.fields.attachments import Repo
from reconciler.spec.fields.base import NEVER
from reconciler.spec.fields.ranges import Range
from reconciler.spec.parse.documents import MODELS
from tests.spec.helpers import DEV, FLEET, SAMPLES, SERVICE, SSH_FLEET, TASK, VOLUME, load_files, model_of, only_problem

GROUPED = "type: task\nname: fit\n"
GROUPED_SERVICE = "type: service\nname: web\nport: 80\n"


@pytest.mark.parametrize(
    ("start", "friendly", "plain"),
    [
        (TASK, "priority: null", "priority: 0"),
        (TASK, "nodes:", "nodes: 1"),
        (TASK, "retry: {on_events: null, duration: null}", "retry: true"),
        (SERVICE, "replicas: null", "replicas: 1"),
        (SERVICE, "probes: [{type: http, url: null, timeout: null, until_ready: null}]", "probes: [{type: http}]"),
        (SERVICE, "probes: [{restart_after: 2m}]", "probes: [{restart_after: 120 s}]"),
        (SERVICE, "probes: [{restart_after: null}]", "probes: [{type: http}]"),
        (TASK, "max_duration: 24h", "max_duration: 1d"),
        (TASK, "max_duration: 1 hour 30 min", "max_duration: 5400"),
        (TASK, "max_duration: 1.1h", "max_duration: 66m"),
        (TASK, "resources: {memory: 512Mi..1 TiB}", "resources: {memory: 0.5..1024}"),
        (TASK, "resources: {gpu: 8 x H100:80G}", "resources: {gpu: {name: [H100], count: 8, memory: 80}}"),
        (TASK, "spot_policy: On_Demand", "spot_policy: on-demand"),
        (TASK, "backends: AWS", "backends: [aws]"),
        (TASK, "python: 3.1", "python: '3.10'"),
        (TASK, "retry: no", ""),
        (TASK, "instances: [{fleet: pool, instance: 2}]", "instances: pool-2"),
        (TASK, "fleets: [{name: pool}]", "fleets: pool"),
        (GROUPED, "groups: [{commands: a}, {commands: b}]", "groups: [{name: 0, commands: a}, {name: 1, commands: b}]"),
        (GROUPED_SERVICE, "replicas: [{count: 2, commands: a}]", "groups: [{replicas: 2, commands: a}]"),
        (SERVICE, "model: llama", "model: {type: chat, name: llama, format: openai}"),
        (SSH_FLEET, "ssh_config: {hosts: a, network: 10.0.0.5/24}", "ssh_config: {hosts: [a], network: 10.0.0.0/24}"),
        (SSH_FLEET, "ssh_config: {hosts: {hostname: a, cordon: ' off'}}", "ssh_config: {hosts: a}"),
        (VOLUME, "auto_cleanup_duration: 0", "auto_cleanup_duration: off"),
        ("name: dev\n", "type: Dev_Environment", "type: dev-environment"),
    ],
)
def test_spellings_with_one_meaning_give_one_model(start, friendly, plain):
    assert model_of(start + friendly) == model_of(start + plain) is not None


def test_shorthand_gives_the_values_that_the_planner_reads():
    assert model_of(VOLUME + "auto_cleanup_duration: 0").auto_cleanup_duration == NEVER
    assert model_of(VOLUME.replace("100", "10.9GB")).size == 10
    assert model_of(SERVICE + "replicas: ..2\nscaling: {metric: rps, target: 1}").replicas == Range(0, 2)
    assert model_of(TASK + "resources: {gpu: 'A100,H100:40GB..:2'}").resources.gpu.name == ("A100", "H100")


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("..:code", {"local_path": "..", "path": "code"}),
        ("git@example.com:acme/x.git", {"url": "git@example.com:acme/x.git"}),
        ("git@example.com:acme/x.git:~/x", {"url": "git@example.com:acme/x.git", "path": "~/x"}),
        ("ssh://git@example.com:2222/x.git", {"url": "ssh://git@example.com:2222/x.git"}),
        ("https://example.com:8443/x.git:/x", {"url": "https://example.com:8443/x.git", "path": "/x"}),
        ("file:///srv/x.git:x", {"url": "file:///srv/x.git", "path": "x"}),
    ],
)
def test_only_the_colon_after_a_repository_starts_its_path(text, fields):
    assert Repo.model_validate(text) == Repo(**fields)


def test_a_model_accepts_its_own_normal_form():
    desired = load_files(SAMPLES).desired
    for model in [desired.settings, *desired.fleets.values(), *desired.runs.values(), *desired.volumes.values()]:
        assert MODELS[model.type].model_validate(dict(model)) == model
        assert MODELS[model.type].model_validate(model.model_dump()) == model


ERRORS = [
    (TASK + "max_prise: 2", 4, "did you mean `max_price`?"),
    (TASK + "gpu: H100", 4, "under `resources`"),
    (TASK + "port: 80", 4, "did you mean `ports`?"),
    (TASK + "ide: zed", 4, "dev-environment"),
    (TASK + "resources:\n  ram: 8", 5, "did you mean `memory`?"),
    (TASK + "resources: {gpu:1}", 4, "space after `gpu:`"),
    (TASK + "volumes:\n- {instance_path: /a, path: /b, optinal: true}", 5, "did you mean `optional`?"),
    (TASK + "spot_policy: ondemand", 4, "did you mean `on-demand`?"),
    (TASK + "backends:\n- aws\n- gpc", 6, "not a backend"),
    (TASK + "backends: [ssh]", 4, "did you mean `remote`?"),
    (TASK + "regions: us-east-1, us-west-2", 4, "as a list"),
    (TASK + "resources:", 4, "has no value"),
    (TASK + "resources: {memory: 8-16GB}", 4, "two dots"),
    (TASK + "resources: {memory: 8...16}", 4, "three dots"),
    (TASK + "resources: {memory: [8, 16]}", 4, "range"),
    (TASK + "resources: {memory: nan}", 4, "a size"),
    (TASK + "resources: {memory: -8}", 4, "a size"),
    (TASK + "resources: {cpu: -1}", 4, "0 or more"),
    (TASK + "resources: {gpu: true}", 4, "not a GPU"),
    (TASK + "max_price: 0", 4, "greater than 0"),
    (TASK + "max_price: 1e999", 4, "too large"),
    (TASK + "max_duration: 1 30m", 4, "a duration"),
    (TASK + "volumes: [':/a']", 4, "is empty"),
    (TASK + "volumes: [{name: [], path: /a}]", 4, "is empty"),
    (TASK + "volumes:\n- /a:/x\n- /b:/x/", 6, "two mounts"),
    (TASK + "retry: {on_events: [crash]}", 4, "'interruption'"),
    (TASK + "env:\n- A=1\n- A=2", 6, "twice"),
    (TASK + "env:\n  A: 1\n  B:", 6, "bare name"),
    (TASK + "tags:\n  a: b\n  c: d!", 6, "tag's value"),
    (TASK + "priority: 101", 4, "100"),
    (TASK + "nodes: 1..2", 4, "whole number"),
    (TASK + "python: 2.7", 4, "3.9"),
    (TASK + "shell: zsh", 4, "absolute path"),
    (TASK + "user: -1", 4, "user:group"),
    (TASK + 'entrypoint: sh -c "a', 4, "close its quotes"),
    (TASK + "repos: [a, b]", 4, "at most 1"),
    (TASK + "repos: [{url: --upload-pack=x}]", 4, "cannot start with"),
    (TASK + "files: ['a:~root/a']", 4, "~user"),
    (TASK + "schedule: {cron: '@daily'}", 4, "five fields"),
    (TASK + "schedule: {cron: 61 * * * *}", 4, "bad minute"),
    (TASK + "utilization_policy: {min_gpu_utilization: 5, time_window: 1m}", 4, "5m to 1h"),
    (TASK + "image: a\npython: 3.12", 5, "cannot go with `image`"),
    (TASK + "docker: true\nnvcc: true", 4, "cannot go with `nvcc`"),
    (GROUPED + "groups: []", 3, "is empty"),
    (TASK + "groups: [{commands: a}]", 3, "cannot go with `groups`"),
    (GROUPED, 1, "nothing to run"),
    (GROUPED + "commands:\n- a\n- echo a: b", 5, "in quotes"),
    (GROUPED + "groups:\n- {commands: a}\n- {nodes: 2}", 5, "nothing to run"),
    (GROUPED + "groups:\n- {commands: a, name: 1}\n- {commands: b}", 5, "two groups"),
    (GROUPED_SERVICE + "image: a\ngroups:\n- {replicas: 1, image: b}", 6, "also set on the service"),
    (SERVICE + "replicas: 1..4", 5, "needs `scaling`"),
    (SERVICE + "replicas: 1..", 5, "needs a maximum"),
    (SERVICE + "probes:\n- {url: /a}\n- {url: /a}", 7, "repeats"),
    (SERVICE + "probes:\n- until_ready: true\n  restart_after: 3", 7, "remove one of the two"),
    *((SERVICE + f"probes:\n- restart_after: {bad}", 6, "with its unit") for bad in (0, 1.5, "0s", "true", "[3]")),
    (SERVICE + "gateway: [a]", 5, "gateway"),
    (SERVICE + "https: maybe", 5, "auto"),
    (SERVICE.replace("port: 80\n", ""), 1, "`port` is missing"),
    (DEV + "entrypoint: a", 3, "use `init`"),
    (DEV + "version: 1", 3, "add `ide`"),
    ("type: fleet\nnodes: 1", 1, "`name` is missing; add it"),
    ("type: fleet\nnodes: 1\nname: My_Pool", 3, "such as `my-pool`"),
    ("type: flet\nname: pool", 1, "did you mean `fleet`?"),
    ("type: settings\nname: Acme", 2, "such as `acme`"),
    (SSH_FLEET, 1, "needs `nodes`"),
    (TASK + "nodes: 1000000", 4, "100000"),
    (SSH_FLEET + "nodes: 1000000", 3, "100000"),
    (SERVICE + "replicas: 1000000", 5, "100000"),
    (FLEET + "blocks: 0", 4, "`auto`"),
    (FLEET + "env: [A=1]", 4, "only to a fleet with `ssh_config`"),
    (FLEET + "backends: [aws, local]", 4, "only backend"),
    (FLEET + "ssh_config: {hosts: [a]}", 3, "does not apply"),
    (SSH_FLEET + "ssh_config: {hosts: [ml@a]}", 3, "as `user`"),
    (SSH_FLEET + "ssh_config: {hosts: ['a:22']}", 3, "as `port`"),
    (SSH_FLEET + "ssh_config: {hosts: [-oProxyCommand]}", 3, "hostname"),
    (SSH_FLEET + "ssh_config: {hosts: [{hostname: a, host_key: 'SHA256:abc'}]}", 3, "ssh-keyscan"),
    (SSH_FLEET + "ssh_config:\n  hosts:\n  - {hostname: a, internal_ip: 10.0.0.1}\n  - b", 6, "every host or none"),
    (SSH_FLEET + "ssh_config: {hosts: [a], network: 8.8.8.0/24}", 3, "public"),
    (VOLUME.replace("region: us-east-1\n", ""), 1, "needs a `region`"),
    (VOLUME.replace("size: 100\n", ""), 1, "needs `size`"),
    (VOLUME + "read_only: true", 6, "kubernetes"),
    (VOLUME + "volume_id: vol-1\nauto_cleanup_duration: 1d", 7, "never deleted"),
]


@pytest.mark.parametrize(("text", "line", "advice"), ERRORS, ids=[case[0].splitlines()[-1] for case in ERRORS])
def test_a_mistake_gives_one_error_with_its_line_and_a_fix(text, line, advice):
    loaded = load_files({"settings.yml": None, "a.yml": text}, need_settings=False)
    assert [(problem.severity, problem.line) for problem in loaded.problems] == [("error", line)], loaded.problems
    assert advice in loaded.problems[0].message


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (TASK + "resources: {gpu: A100:40}", "`40GB`"),
        (FLEET + "resources: {gpu: 4090}", "`RTX4090`"),
        (TASK + "resources: {gpu: H100x8}", "`H100:8`"),
        (TASK + "resources: {gpu: A100-80GB}", "`A100:80GB`"),
        (TASK + "resources: {gpu: {name: 'A100,H100'}}", "write a list"),
        (TASK + "regions: [us-east-1a]", "`us-east-1`"),
        (FLEET + "regions: [europe-west4-b]", "`europe-west4`"),
        (FLEET + "availability_zones: [us-east-1]", "move it to `regions`"),
        (TASK + "regions: []", "allows nothing"),
        (TASK + "schedule: {cron: 0 9 * * 1-5}", "`mon-fri`"),
        (TASK + "schedule: {cron: 0 9 1 * mon}", "the day or the weekday"),
        (TASK + "backends: [aws, vultr]", "only the others"),
        (SSH_FLEET + "ssh_config: {hosts: a, ssh_key: {private: '${{ secrets.K }}'}}", "not filled in"),
        (TASK + "working_dir: /${{ env.DIR }}", "not filled in"),
        (TASK + "files: [../desired/a.yml]", "above the working directory"),
        (TASK + "setup: [a]", "no effect"),
        (TASK + "home_dir: /root", "no effect"),
        (GROUPED + "commands: echo \u201chi\u201d", "smart quotes"),
        (GROUPED + "resources: {gpu: 1}\ngroups: [{commands: a}]", "does not inherit"),
        ("type: fleet\nname: here\nbackends: [local]\nnodes: 2", "one machine"),
    ],
)
def test_a_likely_slip_is_a_warning(text, advice):
    problem = only_problem(text)
    assert problem.severity == "warning"
    assert advice in problem.message
    assert load_files({"a.yml": text}).desired.unsupported == {}


@pytest.mark.parametrize(
    ("text", "field"),
    [
        (SERVICE + "model: {name: a, format: tgi, eos_token: x}", "model.format"),
        (GROUPED_SERVICE + "groups: [{replicas: 1, commands: a, router: {type: sglang}}]", "groups.router"),
        (TASK + "dstack: true", "dstack"),
        (TASK + "fleets: [other/pool]", "fleets"),
        (TASK + "instances: [{fleet: other/pool, instance: 0}]", "instances"),
        (TASK + "env: {a.b: 1}", "env"),
        (TASK + "files: [~/.netrc]", "files"),
        (TASK + "repos: [../../other]", "repos"),
        (FLEET + "backends: [vultr]", "backends"),
        (FLEET + "backend_options: [{type: vastai, min_reliability: 0.9}]", "backend_options"),
        (VOLUME.replace("aws", "vultr"), "backend"),
    ],
)
def test_what_we_lack_of_dstack_warns_and_is_recorded_for_the_resource(text, field):
    loaded = load_files({"a.yml": text})
    assert [(problem.severity, problem.code) for problem in loaded.problems] == [("warning", "unsupported")]
    assert loaded.desired.unsupported == dict.fromkeys(loaded.desired.origins, (field,))


def test_a_name_with_an_invisible_character_is_not_suggested():
    problems = load_files({"a.yml": FLEET.replace("pool", "po\u200bol"), "b.yml": TASK + "fleets: pool"}).problems
    assert [one.message for one in problems if one.file == "desired/b.yml"] == [
        "fleets: no fleet is named 'pool'; define it, or remove it from the list"
    ]


def test_switching_off_what_we_lack_is_supported():
    assert load_files({"a.yml": SERVICE + "gateway: false\nauth: no\nhttps: auto\ndstack: false"}).problems == ()


def test_a_type_that_we_lack_warns_and_the_rest_is_applied():
    loaded = load_files({"a.yml": f"type: preset\nbackend: aws\n---\n{TASK}"})
    assert [problem.code for problem in loaded.problems] == ["unsupported"]
    assert list(loaded.desired.runs) == ["fit"]


@pytest.mark.parametrize("engine", ["kubernetes", "slurm"])
def test_a_fleet_that_mixes_an_engine_with_a_cloud_waits_and_the_rest_is_applied(engine):
    loaded = load_files({"a.yml": FLEET + f"backends: [{engine}, gcp]"})
    assert [(problem.severity, problem.code) for problem in loaded.problems] == [("warning", "unsupported")]
    assert list(loaded.desired.unsupported.values()) == [("backends",)]
