"""The directory of sites within qm: its sources, its links, its copy on disk and its route."""
