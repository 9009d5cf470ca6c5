"""Lays a function out again, with its edits in line."""
