"""Renders results as terminal text, JSON, HTML, JUnit XML, plots and animations."""
