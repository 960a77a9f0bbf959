package tooling

import (
	"cmp"
	"maps"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// maxCombinations bounds a matrix or a loop.
const maxCombinations = 64

// bakeTarget is a target's attributes, with those that it inherits.
type bakeTarget map[string]cty.Value

func (r reader) bake(text string) error {
	file, diagnostics := hclsyntax.ParseConfig([]byte(text), r.File, hcl.InitialPos)
	if diagnostics.HasErrors() {
		return diagnostics
	}
	body := file.Body.(*hclsyntax.Body)
	scope := bakeVariables(body)
	own := map[string]bakeTarget{}
	for _, block := range body.Blocks {
		if block.Type != "target" || len(block.Labels) != 1 {
			continue
		}
		for _, combination := range bakeMatrix(block.Body.Attributes["matrix"], scope) {
			inner, target := scope.NewChild(), bakeTarget{}
			inner.Variables = combination
			for name, attribute := range block.Body.Attributes {
				target[name] = evaluate(attribute.Expr, inner)
			}
			own[cmp.Or(ctyText(target["name"]), block.Labels[0])] = target
		}
	}
	for _, name := range slices.Sorted(maps.Keys(own)) {
		r.addBuild(r.bakeBuild(name, inherit(own, name, nil)))
	}
	return nil
}

func (r reader) bakeBuild(name string, t bakeTarget) Build {
	b := r.newBuild(name, ctyList(t["tags"])...)
	b.Context, b.Target = under(r.dir(), ctyText(t["context"])), ctyText(t["target"])
	b.Dockerfile = under(b.Context, cmp.Or(ctyText(t["dockerfile"]), "Dockerfile"))
	for name, value := range ctyMap(t["args"]) {
		if !value.IsNull() {
			b.setArg(name, ctyText(value))
		}
	}
	for name, source := range ctyMap(t["contexts"]) {
		b.setContext(r.dir(), name, ctyText(source))
	}
	for _, secret := range ctyItems(t["secret"]) {
		options := ctyText(secret)
		if fields := ctyMap(secret); fields != nil {
			options = "id=" + ctyText(fields["id"]) + ",src=" + ctyText(fields["src"]) + ",env=" + ctyText(fields["env"])
		}
		b.setSecret(r.dir(), options)
	}
	for _, agent := range ctyItems(t["ssh"]) {
		b.setSSH(r.dir(), cmp.Or(ctyText(ctyMap(agent)["id"]), ctyText(agent)))
	}
	return b
}

// bakeVariables gives each variable its default.
func bakeVariables(body *hclsyntax.Body) *hcl.EvalContext {
	scope := &hcl.EvalContext{Variables: map[string]cty.Value{}}
	defaults := maps.Clone(body.Attributes)
	for _, block := range body.Blocks {
		if block.Type == "variable" && len(block.Labels) == 1 {
			scope.Variables[block.Labels[0]] = cty.StringVal(Unknown)
			if attribute := block.Body.Attributes["default"]; attribute != nil {
				defaults[block.Labels[0]] = attribute
			}
		}
	}
	for range 3 { // one default may use another
		for _, name := range slices.Sorted(maps.Keys(defaults)) {
			scope.Variables[name] = evaluate(defaults[name].Expr, scope)
		}
	}
	return scope
}

func bakeMatrix(matrix *hclsyntax.Attribute, scope *hcl.EvalContext) []map[string]cty.Value {
	axes := map[string][]cty.Value{}
	if matrix != nil {
		for name, values := range ctyMap(evaluate(matrix.Expr, scope)) {
			axes[name] = ctyItems(values)
		}
	}
	return combinations(axes)
}

// combinations takes one value of each axis, in every way.
func combinations[V any](axes map[string][]V) []map[string]V {
	all := []map[string]V{{}}
	for _, name := range slices.Sorted(maps.Keys(axes)) {
		var longer []map[string]V
		for _, combination := range all {
			for _, value := range axes[name] {
				next := maps.Clone(combination)
				next[name] = value
				longer = append(longer, next)
			}
		}
		all = longer[:min(len(longer), maxCombinations)]
	}
	return all
}

func inherit(targets map[string]bakeTarget, name string, heirs []string) bakeTarget {
	if slices.Contains(heirs, name) {
		return nil
	}
	var layers []bakeTarget
	for _, parent := range ctyList(targets[name]["inherits"]) {
		layers = append(layers, inherit(targets, parent, append(heirs, name)))
	}
	merged := bakeTarget{}
	for _, layer := range append(layers, targets[name]) {
		for key, value := range layer {
			if fields := ctyMap(merged[key]); fields != nil {
				maps.Copy(fields, ctyMap(value))
				value = cty.ObjectVal(fields)
			}
			merged[key] = value
		}
	}
	return merged
}

// evaluate knows no functions: what one returns is unknown.
func evaluate(expr hcl.Expression, scope *hcl.EvalContext) cty.Value {
	value, _ := expr.Value(scope)
	return value
}

func ctyText(value cty.Value) string {
	if value.IsNull() {
		return ""
	}
	text, err := convert.Convert(value, cty.String)
	if err != nil || !text.IsKnown() {
		return Unknown
	}
	return text.AsString()
}

func ctyItems(value cty.Value) []cty.Value {
	if value.IsNull() || !value.IsKnown() || !value.CanIterateElements() {
		return nil
	}
	return value.AsValueSlice()
}

func ctyList(value cty.Value) (texts []string) {
	for _, item := range ctyItems(value) {
		texts = append(texts, ctyText(item))
	}
	return texts
}

func ctyMap(value cty.Value) map[string]cty.Value {
	if value.IsNull() || !value.IsKnown() || !value.Type().IsObjectType() && !value.Type().IsMapType() {
		return nil
	}
	return value.AsValueMap()
}
