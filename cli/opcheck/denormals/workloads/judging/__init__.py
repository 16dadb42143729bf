"""A file for each question about a workload: a Study in, findings and tables out."""
