"""What decisions need to know about Lambda."""

from reconciler.spec.backend_settings import LambdaSettings
from reconciler.spec.facts import BackendFacts, VolumeFacts

LONGEST_NAME = 26  # of a volume: what its marks leave of Lambda's 60 characters

FACTS = BackendFacts(
    name="lambda",
    aliases=("lambdalabs", "lambda_cloud"),
    settings=LambdaSettings,
    variables="LAMBDA_API_KEY",
    volumes=VolumeFacts(price=0.20, at_launch=True, growable=False, renamable=False, longest_name=LONGEST_NAME),
    catalog="lambdalabs",
    zones=False,
    clusters=False,
    host_keys="injected",
    shutdown="bills",
    tokens=False,
    names_account=False,
    launch_interval=12,
    runs_setup=True,
)
