import os
import shutil
import time
from pathlib import Path
from typing import Annotated

from search_spaces.common.errors import count
from search_spaces.common.files import remove_leftovers
from study.cli.options import option
from study.terminal.text import make_console, table


def cache(clear: Annotated[bool, option("Remove all that no running study uses.", "--clear")] = False) -> None:
    """List the decoded images that studies share, or remove them."""
    import numpy as np

    from study.data.cache import cache_folder, image_folder, remove_entry

    console, rows, total = make_console(), [], 0
    for folder in sorted(filter(Path.is_dir, image_folder().iterdir()), key=os.path.getmtime):
        files = [path.stat() for path in folder.iterdir()]
        size, used = sum(file.st_size for file in files), max((file.st_mtime for file in files), default=0)
        try:
            rows_of, *shape = np.load(folder / "images.npy", mmap_mode="r").shape
            content = f"{count(rows_of, 'image')} of {' x '.join(map(str, shape))}"
            if (folder / "masks.npz").exists():
                content = f"the masks of {count(rows_of, 'image')}"
        except (OSError, ValueError, EOFError):
            content = "unfinished"
        state = ""
        if clear:
            state = "removed" if remove_entry(folder) else "kept, as a study uses it"
        rows.append([time.strftime("%Y-%m-%d %H:%M", time.localtime(used)), content, state, f"{size / 1e6:,.1f} MB"])
        total += 0 if clear and folder.exists() else size
    if clear:
        shutil.rmtree(cache_folder() / "surveys", ignore_errors=True)
        remove_leftovers(cache_folder() / "weights")
    if rows:
        console.print(table(["Last used", "Content", "", "Size"], rows, left=3))
    summary = "were removed from" if clear else "of decoded images are in"
    console.print(f"{total / 1e6:,.1f} MB {summary} {image_folder()}.", soft_wrap=True)
