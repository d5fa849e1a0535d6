"""The intermediate representation: values, nodes, regions, core ops and shared passes."""
