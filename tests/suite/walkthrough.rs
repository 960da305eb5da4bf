//! docs/architecture.md follows one layer through the compiler. This keeps what it shows true.

use sunstar::*;

const PAGE: &str = include_str!("../../docs/architecture.md");

/// Whether the page's listing of this name is in `text`, where `...` stands for anything and indents do not count.
#[track_caller]
fn check(name: &str, text: &str) {
    let listing = PAGE.split_once(&format!(" {name}\n")).unwrap().1.split_once("```").unwrap().0;
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let all = words(text);
    let found = listing.split("...").try_fold(all.as_str(), |rest, part| Some(rest.split_once(&words(part))?.1));
    assert!(listing.lines().count() > 3 && found.is_some(), "the page shows\n{listing}\nbut the {name} is\n{text}");
}

#[test]
fn the_page_shows_what_the_compiler_makes() -> Result<()> {
    let program = Program::trace(|t| {
        let papers = t.vertices("papers");
        let (cites, x) = (t.edges("cites", papers, papers), papers.input("x", [64]));
        let y = cites.update(|v| v.in_neighbors().map(|u| (u.get(x) - v.get(x)).relu()).sum());
        t.output("y", y);
    })?;
    let (forward, both) = (program.plan_run("y")?, program.vjp(&["y"], &["x"])?.plan(Mode::Eval)?);
    check("shown-closure", include_str!("walkthrough.rs"));
    check("shown-graph", &forward.ir());
    check("shown-gradient", &both.ir());
    check("shown-plan", &both.to_string());
    check("shown-loops", &forward.loops().concat());
    check("shown-kernel", &forward.cuda().concat());
    Ok(())
}
