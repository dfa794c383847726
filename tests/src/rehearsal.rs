//! Takes a recipe through `init`, `sign` and `run`, with no edit to its manifests.

use std::fs;

use anyhow::{Result, ensure};

use crate::example::Example;
use crate::product;
use crate::run::Run;

/// The start of a stand-in for `cloister run`. Each command line gets a manifest of its own, in the recipe's folder.
const STAND_IN: &str = "#!/bin/sh\nshift\nname=app-$(printf '%s\\n' \"$@\" | cksum | cut -d ' ' -f 1)\nexec product ";

impl Example {
    /// Makes the recipe's `cloister run` mean `cloister init`.
    pub fn record(&self) -> Result<()> {
        self.scratch.install(product::binary()?, "product")?;
        self.replace_cloister(&format!("{STAND_IN}init -o \"$name.toml\" \"$@\"\n"))
    }

    /// Signs what was recorded, and makes the recipe run that, with none of its flags.
    pub fn sign(&self) -> Result<()> {
        self.command("product")?.args(["key", "new", "--signing", "key"]).run()?.success()?;
        for entry in fs::read_dir(self.folder())? {
            let manifest = entry?.path();
            if manifest.extension().is_some_and(|ending| ending == "toml") {
                let text = fs::read_to_string(&manifest)?;
                ensure!(text.lines().count() < 100, "the manifest is not short:\n{text}");
                let mut sign = self.command("product")?;
                sign.arg("sign").arg(&manifest).args(["--key", "key", "-o"]).arg(manifest.with_extension("signed"));
                sign.run()?.success()?;
            }
        }
        self.replace_cloister(&format!("{STAND_IN}run --manifest \"$name.signed\" --signer key.pub\n"))
    }

    /// Puts a script in the place of `cloister`.
    pub fn replace_cloister(&self, script: &str) -> Result<()> {
        let stand_in = self.scratch.path().join("stand-in");
        fs::write(&stand_in, script)?;
        self.scratch.install(&stand_in, "cloister").map(drop)
    }
}
