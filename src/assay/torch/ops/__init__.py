"""What ATen's ops mean, written on traced arrays. A file a family; `table` finds them all."""
