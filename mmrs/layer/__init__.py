"""The GeoPackage that `mmrs predict` writes and a person checks. Only here are its tables known.

`docs/layer.md` states the format. `schema` and `writing` need no GIS library.
"""
