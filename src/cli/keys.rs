//! Loads weights whose keys are named as other people's models name them.

use super::metadata::ModelFile;
use super::report::Outcome;
use std::collections::BTreeSet;
use sunstar::State;

#[derive(clap::Args, Clone)]
pub struct Keys {
    /// Read the weights under FROM as those under TO, as in conv1=convs.0,conv2=convs.1 or module.convs=convs
    #[arg(long, value_name = "FROM=TO,...", value_delimiter = ',', value_parser = rule)]
    rename: Vec<(String, String)>,
}

fn rule(text: &str) -> Result<(String, String), &'static str> {
    let (from, to) = text.split_once('=').ok_or("give FROM=TO, such as conv1=convs.0")?;
    Ok((from.trim_end_matches('.').into(), to.trim_end_matches('.').into()))
}

impl Keys {
    /// The model's name for a key, by the first rule for its leading parts.
    pub fn name(&self, key: &str) -> String {
        let renamed = |(from, to): &(String, String)| {
            let rest = if from.is_empty() { key } else { key.strip_prefix(from)?.strip_prefix('.')? };
            Some(if to.is_empty() { rest.into() } else { format!("{to}.{rest}") })
        };
        self.rename.iter().find_map(renamed).unwrap_or_else(|| key.into())
    }

    /// The length of the last layer's bias: data that is only to be classified may lack labels, or some classes.
    pub fn classes(&self, file: &ModelFile, layers: usize) -> Option<usize> {
        let last = layers - 1;
        let biases = ["bias", "lin_l.bias", "lin_skip.bias", "nn.2.bias"].map(|bias| format!("convs.{last}.{bias}"));
        let is_bias = |name: String| biases.contains(&name) || name == format!("lins.{last}.bias");
        let (_, shape) = file.content.shapes().find(|(key, _)| is_bias(self.name(key)))?;
        shape.first().copied().filter(|&classes| classes > 0)
    }

    /// The columns of the first layer's first matrix.
    pub fn features(&self, file: &ModelFile) -> Option<usize> {
        let is_first = |name: String| name.starts_with("convs.0.") || name.starts_with("lins.0.");
        let (_, shape) = file.content.shapes().find(|(key, shape)| shape.len() == 2 && is_first(self.name(key)))?;
        Some(shape[1]).filter(|&features| features > 0)
    }

    /// Where the file does not fit, the help speaks of flags.
    pub fn load(&self, file: &ModelFile, state: &mut State) -> Outcome {
        let Err(error) = self.try_load(file, state) else { return Ok(()) };
        if error.kind() != sunstar::ErrorKind::Input {
            return Err(error.into());
        }
        let ours: BTreeSet<&str> = state.params().chain(state.buffers()).map(|(name, _)| name).collect();
        let theirs: Vec<&str> =
            file.content.shapes().map(|(key, _)| key).filter(|key| !key.starts_with("slot:")).collect();
        let fits = |keys: &Self| {
            let names: BTreeSet<String> = theirs.iter().map(|key| keys.name(key)).collect();
            names.len() == theirs.len() && names.iter().eq(&ours)
        };
        // Only numbers or shapes say which layer is which.
        let is_sound = |keys: &Self| keys.are_numbered() || keys.try_load(file, &mut state.clone()).is_ok();
        let help = if fits(self) {
            "give --hidden and --heads as they were in training, and data with as many features".into()
        } else if let Some(keys) = Some(Self::in_order(&theirs, &ours)).filter(fits).filter(is_sound) {
            let rules: Vec<String> = keys.rename.iter().map(|(from, to)| format!("{from}={to}")).collect();
            format!("its layers have other names: try --rename {}", rules.join(","))
        } else {
            let example = ours.first().unwrap_or(&"");
            format!(
                "check --model and --layers; the model has keys such as {example:?}, and --rename changes the file's"
            )
        };
        Err(format!("{}\nhelp: {help}", error.to_string().split("\nhelp: ").next().unwrap_or_default()).into())
    }

    fn try_load(&self, file: &ModelFile, state: &mut State) -> sunstar::Result<()> {
        state.load_saved(&file.content, |key| Some(self.name(key)))
    }

    /// Pairs the file's layers with the model's, such as `convs.0`, each in the order of their names.
    fn in_order(theirs: &[&str], ours: &BTreeSet<&str>) -> Self {
        let within: BTreeSet<&str> = ours.iter().filter_map(|name| name.splitn(3, '.').nth(2)).collect();
        // A name that a shell or the flag would take apart is not suggested.
        let is_plain = |name: &&str| name.chars().all(|c| c.is_alphanumeric() || "_.".contains(c));
        let layers = |keys: &mut dyn Iterator<Item = &&str>| {
            let layer = |key: &&str| {
                let names = within.iter().filter_map(|part| key.strip_suffix(part)?.strip_suffix('.'));
                names.filter(is_plain).map(|name| (name.len(), name.to_owned())).min()
            };
            keys.filter_map(layer).collect::<BTreeSet<_>>().into_iter().map(|(_, name)| name)
        };
        Self { rename: layers(&mut theirs.iter()).zip(layers(&mut ours.iter())).collect() }
    }

    fn are_numbered(&self) -> bool {
        let stems = self.rename.iter().map(|(from, _)| from.trim_end_matches(|c: char| c.is_ascii_digit()));
        stems.collect::<BTreeSet<_>>().len() == 1
    }
}
