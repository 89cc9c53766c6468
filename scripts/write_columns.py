"""Print the table in docs/reference/nuclei-table.md, from the package's one list of columns."""

from wsi_pipeline.measure.columns import Pooling, list_columns

POOLED = {
    Pooling.NONE: "",
    Pooling.DISTRIBUTION: "distribution",
    Pooling.SHAPE: "distribution of whole nuclei",
    Pooling.COUNT: "count",
    Pooling.GRADES: "count of each",
    Pooling.GROUPS: "rows by type",
}

if __name__ == "__main__":
    print("| column | unit | definition | in cohort tables |\n| --- | --- | --- | --- |")
    for one in list_columns(neighbours=["TYPE"]):
        print(f"| `{one.name}` | {one.unit} | {one.meaning} | {POOLED[one.pooling]} |")
