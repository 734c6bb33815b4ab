"""What a timer needs of the shell in which it is set up, as cron and systemd give it next to nothing."""

import os
import shutil
from collections.abc import Collection, Mapping

from reconciler.redaction import redact_urls

# What a pass runs, or what an SDK or a kubeconfig runs to sign in.
_PROGRAMS = (
    *("git", "git-lfs", "sh", "ssh", "python3", "sops", "docker", "podman", "haproxy", "sbatch", "nvidia-smi"),
    *("aws", "az", "gke-gcloud-auth-plugin", "kubelogin"),
)
_NAMES = (
    *("GPUHUNT_CATALOG_URL", "AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AZURE_CLIENT_ID", "AZURE_TENANT_ID"),
    *("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "STORAGE_EMULATOR_HOST", "NEBIUS_ENDPOINT"),
)
_PATHS = (
    *("GPUHUNT_CATALOG_DIR", "KUBECONFIG", "SLURM_CONF", "SOPS_AGE_KEY_FILE", "AWS_CONFIG_FILE"),
    *("AWS_SHARED_CREDENTIALS_FILE", "GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG", "NEBIUS_CREDENTIALS_FILE"),
    "AWS_CA_BUNDLE",
)
_KEYS = (
    *("RECONCILER_SSH_KEY", "SOPS_AGE_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AZURE_CLIENT_SECRET"),
    *("NEBIUS_IAM_TOKEN", "LAMBDA_API_KEY", "RUNPOD_API_KEY"),
)


def carried(environ: Mapping[str, str]) -> dict[str, str]:
    """Holds no secret. A timer starts in another folder, so paths are made absolute."""
    names = {name: value for name in _NAMES if (value := environ.get(name)) and redact_urls(value) == value}
    # Where the driver is mounted into a container, `nvidia-smi` and CUDA find it by the library path.
    libraries = ["LD_LIBRARY_PATH"] if shutil.which("nvidia-smi", path=environ.get("PATH", "")) else []
    paths = {name: _absolute(value) for name in (*_PATHS, *libraries) if (value := environ.get(name))}
    return {"PATH": _short_path(environ.get("PATH", "")), **names, **paths}


def left_out(environ: Mapping[str, str], secrets: Collection[str], has_secrets_file: bool) -> list[str]:
    """The variables that the user has to give it. A secret that is not set here may be in the SOPS file."""
    needed = {name for name in secrets if name in environ or not has_secrets_file}
    needed |= {name for name in _NAMES if environ.get(name)}
    return sorted((needed | {name for name in _KEYS if name in environ}) - carried(environ).keys())


def _absolute(paths: str) -> str:
    return ":".join(os.path.abspath(one) for one in paths.split(":") if one)


def _short_path(path: str) -> str:
    """A crontab line has little room. The order is kept, so that each name still means the same program."""
    used = {os.path.normpath(os.path.dirname(found)) for one in _PROGRAMS if (found := shutil.which(one, path=path))}
    folders = (os.path.abspath(folder) for folder in path.split(":") if os.path.normpath(folder) in used)
    return ":".join(dict.fromkeys([*folders, "/usr/bin", "/bin"]))
