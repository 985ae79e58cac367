"""What guards, graphs and epilogues call at run time. A process that only loads segments needs no interpreter."""
