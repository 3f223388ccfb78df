"""A storage as a test sees it from outside: every file by name, in a folder or on S3."""

import pyarrow.fs

from stream_dp.filesystem import open_filesystem


class Files:
    def __init__(self, location):
        self.location = str(location)
        self._filesystem, self._root = open_filesystem(location)

    def named(self, part=""):
        """The compressed files whose path, below the root, has this part."""
        found = self._filesystem.get_file_info(pyarrow.fs.FileSelector(self._root, True, recursive=True))
        names = (each.path.removeprefix(f"{self._root}/") for each in found if each.path.endswith(".zst"))
        return sorted(name for name in names if part in name)

    def read(self, name):
        with self._filesystem.open_input_file(f"{self._root}/{name}") as file:
            return file.read()

    def write(self, name, data):
        with self._filesystem.open_output_stream(f"{self._root}/{name}", compression=None) as file:
            file.write(data)

    def content(self, name):
        with self._filesystem.open_input_stream(f"{self._root}/{name}", compression="zstd") as file:
            return file.read()

    def damage(self, name, how):
        """`how` is the word that the error should have. Returns what the file held."""
        data = self.read(name)
        if how == "missing":
            self._filesystem.delete_file(f"{self._root}/{name}")
        else:
            self.write(name, data[:-1] + bytes([data[-1] ^ 1]))
        return data
