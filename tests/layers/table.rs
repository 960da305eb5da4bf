//! Every layer, with its usual options. Each row has a line of the same name in `make_fixtures.py`.

use crate::compare::{Case, Given, Target};
use crate::fixture::EXPECTED;
use crate::support::on_each_device;
use sunstar::nn::{Aggregation::*, *};
use sunstar::{Device, Scope, Value, concat};

macro_rules! table {
    ($($name:ident, $target:ident: $layer:expr;)*) => {
        $(pub mod $name {
            use super::*;

            pub const CASE: Case = Case { name: stringify!($name), target: Target::$target, layer: $layer };

            fn agrees_with_pyg(device: &Device) {
                CASE.assert_agrees_with_pyg(device);
            }
            on_each_device!(agrees_with_pyg);

            #[test]
            fn starts_as_in_pyg() {
                CASE.assert_starts_as_in_pyg();
            }
        })*

        #[test]
        fn every_recorded_layer_has_a_row() {
            for name in EXPECTED.keys().filter_map(|key| key.strip_suffix("/edges")) {
                assert!([$(stringify!($name)),*].contains(&name), "{name} has no row");
            }
        }
    };
}

fn mlp<'t>(p: Scope<'t>, x: Value<'t>) -> Value<'t> {
    x.linear(p / 0, 9).relu().linear(p / 2, 5)
}

fn two_axes(x: Value<'_>) -> Value<'_> {
    x.slice(0, ..6).reshape([2, 3])
}

/// A layer on three relations among the sets `a` and `b`.
fn on_relations<'t>(c: Given<'t>, layer: impl Fn(&[Relation<'t>], &Tables<'t>) -> Tables<'t>) -> Value<'t> {
    let each =
        [(["a", "to", "b"], c.g), (["b", "back", "b"], c.g.reversed()), (["b", "on", "a"], c.g.without_self_loops())];
    let found =
        layer(&each.map(|(names, g)| Relation::new(names, g)), &[("a".into(), c.x), ("b".into(), c.pair().1)].into());
    c.p.output("a", found["a"]);
    found["b"]
}

fn hetero_sage(c: Given<'_>, aggr: Aggregation) -> Value<'_> {
    let conv = HeteroConv::new(|p, relation: &Relation<'_>, ends| SageConv::new(5).apply(p, relation.edges, ends));
    on_relations(c, |relations, x| conv.aggr(aggr).apply(c.p, relations, x))
}

const DEGREES: &[usize] = &[2, 1, 4, 0, 3];

table! {
    gcn, Same: |c| GcnConv::new(5).apply(c.p, c.g, c.x);
    gcn_hubs, Same: |c| GcnConv::new(5).improved(true).edge_weight(c.edge_weight()).apply(c.p, c.g, c.x);
    gcn_no_loops, Same: |c| {
        GcnConv::new(5).add_self_loops(false).bias(false).edge_weight(c.edge_weight()).apply(c.p, c.g, c.x)
    };
    gcn_unnormalized, Same: |c| GcnConv::new(5).normalize(false).edge_weight(c.edge_weight()).apply(c.p, c.g, c.x);
    appnp, Same: |c| Appnp::new(3, 0.15).dropout(0.5).edge_weight(c.edge_weight()).apply(c.p, c.g, c.x);

    gat_hubs, Same: |c| c.with_attention(GatConv::new(5).heads(3).dropout(0.5).apply_with_attention(c.p, c.g, c.x));
    gat_block, Prefix: |c| c.with_attention(GatConv::new(5).heads(3).apply_with_attention(c.p, c.g, c.x));
    gat_edges, Same: |c| {
        let conv = GatConv::new(5).heads(3).concat(false).edge_attr(c.edge_attr()).residual(true);
        c.with_attention(conv.apply_with_attention(c.p, c.g, c.x))
    };
    gat_pair, Other: |c| {
        let conv = GatConv::new(5).heads(3).negative_slope(0.1).add_self_loops(false).bias(false);
        c.with_attention(conv.apply_with_attention(c.p, c.g, c.pair()))
    };
    gatv2_pair, Other: |c| {
        let conv = GatV2Conv::new(5).heads(3).add_self_loops(false).residual(true);
        c.with_attention(conv.apply_with_attention(c.p, c.g, c.pair()))
    };
    gatv2_edges, Same: |c| {
        let conv = GatV2Conv::new(5).heads(3).edge_attr(c.edge_attr()).fill_value(0.5).share_weights(true);
        c.with_attention(conv.apply_with_attention(c.p, c.g, c.x))
    };
    transformer_pair, Other: |c| {
        c.with_attention(TransformerConv::new(5).heads(3).dropout(0.5).apply_with_attention(c.p, c.g, c.pair()))
    };
    transformer_edges, Same: |c| {
        let conv = TransformerConv::new(5).heads(3).concat(false).beta(true).edge_attr(c.edge_attr());
        c.with_attention(conv.apply_with_attention(c.p, c.g, c.x))
    };
    transformer_bare, Other: |c| {
        let conv = TransformerConv::new(5).heads(3).bias(false).root_weight(false);
        c.with_attention(conv.apply_with_attention(c.p, c.g, c.pair()))
    };

    sage_pair, Other: |c| SageConv::new(5).apply(c.p, c.g, c.pair());
    sage_max, Same: |c| SageConv::new(5).aggr(Max).normalize(true).project(true).apply(c.p, c.g, c.x);
    sage_std, Same: |c| SageConv::new(5).aggr(Std).root_weight(false).bias(false).apply(c.p, c.g, c.x * 0.008);
    gin, Same: |c| GinConv::new(mlp).eps(0.25).apply(c.p, c.g, c.x);
    gine, Same: |c| GineConv::new(mlp, c.edge_attr()).eps(0.25).train_eps(true).apply(c.p, c.g, c.x);
    edge_conv, Same: |c| EdgeConv::new(mlp).apply(c.p, c.g, c.x);
    gin_pair, Other: |c| GinConv::new(mlp).train_eps(true).apply(c.p, c.g, c.pair_of_equal_widths());
    gine_pair, Other: |c| GineConv::new(mlp, c.edge_attr()).apply(c.p, c.g, c.pair_of_equal_widths());
    edge_conv_pair, Other: |c| EdgeConv::new(mlp).aggr(Mean).apply(c.p, c.g, c.pair_of_equal_widths());
    gatv2_shared_pair, Other: |c| {
        let conv = GatV2Conv::new(5).concat(false).add_self_loops(false).bias(false).share_weights(true);
        conv.apply(c.p, c.g, c.pair_of_equal_widths())
    };
    res_gated_pair, Other: |c| ResGatedGraphConv::new(5).apply(c.p, c.g, c.pair());
    res_gated_edges, Same: |c| {
        ResGatedGraphConv::new(5).edge_attr(c.edge_attr()).root_weight(false).bias(false).apply(c.p, c.g, c.x)
    };
    rgcn_bases, Same: |c| RgcnConv::new(5, c.edge_type()).num_bases(3).apply(c.p, c.g, c.x);
    rgcn_pair, Other: |c| RgcnConv::new(5, c.edge_type()).aggr(Aggregation::Sum).apply(c.p, c.g, c.pair());

    pna, Same: |c| {
        let scalers = [Scaler::Identity, Scaler::Amplification, Scaler::Attenuation];
        PnaConv::new(5, &[Mean, Min, Max, Std], &scalers, DEGREES).edge_attr(c.edge_attr()).apply(c.p, c.g, c.x)
    };
    pna_towers, Same: |c| {
        let conv = PnaConv::new(6, &[Sum, Var], &[Scaler::Linear, Scaler::InverseLinear], DEGREES);
        conv.towers(2).pre_layers(2).post_layers(2).divide_input(true).apply(c.p, c.g, c.x.slice(-1, ..6))
    };

    layer_norm, Same: |c| LayerNorm::new().eps(0.1).apply(c.p, c.x);
    layer_norm_vertex, Same: |c| LayerNorm::new().eps(0.1).per_vertex(true).apply(c.p, c.x);
    layer_norm_graph, Other: |c| LayerNorm::new().eps(0.1).affine(false).per_graph(c.g).apply(c.p, c.x);
    batch_norm, Same: |c| BatchNorm::new().apply(c.p, c.x);
    batch_norm_untracked, Same: |c| {
        BatchNorm::new().eps(0.1).track_running_stats(false).torch_names(true).apply(c.p, c.x)
    };
    pools, Other: |c| concat([global_add_pool, global_mean_pool, global_max_pool].map(|pool| pool(c.g, c.x)), -1);
    losses, Same: |c| {
        let target = c.g.src().input("target", [7]);
        c.p.output("binary", binary_cross_entropy_with_logits(100.0 * c.x, target));
        c.p.output("squared", 100.0 * squared_error(c.x, target));
        cross_entropy(100.0 * c.x, c.g.src().ids("label", 7))
    };

    edge_conv_norms, Same: |c| {
        let conv = EdgeConv::new(|p, h| {
            let h = BatchNorm::new().torch_names(true).apply(p / 1, h.linear(p / 0, 9));
            LayerNorm::new().apply(p / 4, h.relu().linear(p / 3, 5))
        });
        conv.apply(c.p, c.g, c.x)
    };
    dense_axes, Same: |c| {
        let (p, x) = (c.p, two_axes(c.x));
        p.output("batch", BatchNorm::new().apply(p / "batch", x));
        p.output("whole", LayerNorm::new().apply(p / "whole", x));
        p.output("vertex", LayerNorm::new().per_vertex(true).apply(p / "vertex", x));
        x.linear(p / "y", 5)
    };
    convolution_axes, Same: |c| {
        let (p, x) = (c.p, two_axes(c.x));
        p.output("sage", SageConv::new(2).normalize(true).project(true).apply(p / "sage", c.g, x));
        p.output("gine", GineConv::new(mlp, c.edge_attr()).apply(p / "gine", c.g, x));
        p.output("gated", ResGatedGraphConv::new(2).apply(p / "gated", c.g, x));
        p.output("pool", global_max_pool(c.g, x));
        GcnConv::new(2).apply(p / "y", c.g, x)
    };
    losses_axes, Same: |c| {
        let (logits, chances) = (10.0 * two_axes(c.x), two_axes(c.g.src().input("target", [7])));
        c.p.output("soft", cross_entropy(logits, chances));
        c.p.output("binary", binary_cross_entropy_with_logits(logits, 3.0 * chances - 1.0));
        c.p.output("squared", squared_error(logits, chances));
        cross_entropy(logits, chances.argmax(0))
    };

    hetero_sum, Same: |c| hetero_sage(c, Sum);
    hetero_mean, Same: |c| hetero_sage(c, Mean);
    hetero_max, Same: |c| hetero_sage(c, Max);
    hgt, Same: |c| on_relations(c, |relations, x| HgtConv::new(4).heads(2).apply(c.p, relations, x));
    across, Same: |c| {
        let (back, scale) = (c.g.reversed(), c.p.constant([1.0, 5.0, 200.0]));
        let weights = softmax_across(&[(c.g, c.edge_attr() * scale), (back, back.map(|u, _| u.get(c.x).slice(0, ..3)))]);
        c.p.output("second", weights[1]);
        weights[0]
    };
    dist_mult, Same: |c| DistMult::new(c.edge_type()).apply(c.p, c.g, c.x);
    light_gcn, Same: |c| {
        let h = LightGcn::new(5, 3).edge_weight(c.edge_weight()).apply(c.p, c.g, c.g.src().ids("label", 7));
        dot_score(c.g, h) + c.g.map(|u, _| u.get(c.x).slice(0, ..1))
    };
}
