//! Checks that the CRDs and the field reference in the repository match the types.

mod generated;

#[test]
fn the_generated_files_match_the_types() {
    for (path, wanted) in generated::files().unwrap() {
        let found = std::fs::read_to_string(&path).unwrap_or_default();
        assert!(found == wanted, "{} has drifted from the types: run `make crds`", path.display());
    }
}
