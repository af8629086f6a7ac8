//! Rewrites the files that are generated from the types.

#[path = "../tests/generated/mod.rs"]
mod generated;

fn main() -> anyhow::Result<()> {
    for (path, text) in generated::files()? {
        std::fs::write(path, text)?;
    }
    Ok(())
}
