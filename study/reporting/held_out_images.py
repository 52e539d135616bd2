"""The test images of a run, as each setup's models saw them."""

import io
from pathlib import Path

from PIL import Image

from study.data.dataset import Dataset
from study.storage.reader import RunReader
from study.storage.relocation import data_of_run

THUMBNAIL = 160  # pixels, at most, in a report's file


class HeldOutImages:
    """Reads the data at once, and raises an InputError if it is not the run's. `moved` is where it is now."""

    def __init__(self, reader: RunReader, moved: Path | None = None) -> None:
        self.reader, self._moved = reader, moved
        self._read: dict[str, Dataset] = {}
        self.data()

    @property
    def setups(self) -> set[str]:
        """Those whose images are not the plain data's."""
        manifest = self.reader.manifest
        plain = manifest.fingerprint["images"]
        return {name for name, setup in manifest.setups.items() if setup.fingerprint["images"] != plain}

    def data(self, setup: str = "") -> Dataset:
        key = str(self.reader.manifest.under(setup).fingerprint)
        if key not in self._read:
            self._read[key] = data_of_run(self.reader.folder, self._moved, setup)
        return self._read[key]

    def encoded(self, position: int, setup: str, side: int = THUMBNAIL) -> tuple[bytes, str]:
        """The file of the test row at that position, no larger than `side`, and its media type."""
        data = self.data(setup)
        if data.geometry.is_vector:  # which has no picture
            image = Image.new("L", (1, 1), 200)
        else:
            image = data.picture(self.reader.test_rows[position])
        image.thumbnail((side, side))
        kind = "png" if image.width <= 64 or side > THUMBNAIL else "jpeg"
        file = io.BytesIO()
        image.save(file, kind)
        return file.getvalue(), f"image/{kind}"
