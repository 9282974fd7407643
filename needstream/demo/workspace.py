"""Fill a workspace with the synthetic posts and the results of the three side analyses."""

from pathlib import Path

from needstream.core.errors import NeedstreamError
from needstream.core.progress import Progress, discard_progress
from needstream.demo.posts import generate_demo_posts
from needstream.ingest.file_loader import load_posts
from needstream.posts.options import DEFAULT_OPTIONS
from needstream.store.keys import CAVEAT_KEY
from needstream.store.sections import Section, save_section
from needstream.store.settings import Models
from needstream.upkeep.rebuilding import rebuild
from needstream.workspace import Workspace

NOTICE = (
    "These posts are generated, about made-up products, with planted trends. They go through the real pipeline and "
    "show what it does. They prove nothing about its accuracy."
)


def create_demo_workspace(directory: Path, progress: Progress = discard_progress) -> Workspace:
    """Load the demo posts into `directory`. Idempotent. Raises NeedstreamError if it contains other posts."""
    workspace = Workspace(directory, create=True)
    if workspace.store.get(CAVEAT_KEY) is None and workspace.categories():
        workspace.store.close()
        raise NeedstreamError(
            f"{directory} contains other posts than the demo's. Set another directory with --demo-folder."
        )
    workspace.store.put(CAVEAT_KEY, b"Demo: these posts are generated, and prove nothing about accuracy.")
    if workspace.categories():
        rebuild(workspace.store, progress=progress)  # a no-op unless another release filled it
    # Unlike `Workspace.run`, this leaves each month to be scored on demand.
    load_posts(workspace.store, generate_demo_posts(), DEFAULT_OPTIONS, [], Models(), 1, progress)
    return workspace


def add_analyses(workspace: Workspace) -> list[Section]:
    """Run the three side analyses on their synthetic inputs, and save and return their report sections."""
    from needstream.buyers import analysis as buyers
    from needstream.demo.analyses import run_buyers_demo, run_sales_demo, run_transfer_demo
    from needstream.sales import analysis as sales
    from needstream.transfer import analysis as transfer

    sections = [
        sales.build_sales_section(run_sales_demo()),
        transfer.build_transfer_section(run_transfer_demo()),
        buyers.build_buyers_section(run_buyers_demo()),
    ]
    for section in sections:
        save_section(workspace.store, section)
    return sections
