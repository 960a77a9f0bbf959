package replay

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// Fields are the single values of an object as text, by path. A Secret's data is decoded, and a list of single
// values is one field with a line for each, since its items have no names to be found by.
type Fields map[string]string

const nameField = "metadata.name"

// FieldsOf returns nil for no object.
func FieldsOf(object *manifest.Object) Fields {
	if object == nil {
		return nil
	}
	fields := Fields{}
	rewrite(object, func(field, text string) string {
		if earlier, isList := fields[field]; isList {
			fields[field] = earlier + "\n" + text
		} else {
			fields[field] = text
		}
		return text
	})
	return fields
}

// rewrite returns a copy of the object in which each single value is what edit makes of it.
func rewrite(object *manifest.Object, edit func(field, text string) string) *manifest.Object {
	object = object.DeepCopy()
	isSecret := manifest.KeyOf(object).Is(manifest.Secret)
	if isSecret {
		manifest.FoldStringData(object) // the deploy reports a bad value
	}
	var walk func(path string, value any) any
	walk = func(path string, value any) any {
		switch value := value.(type) {
		case nil:
		case map[string]any:
			for key, child := range value {
				if below := strings.TrimPrefix(path+"."+key, "."); below != "status" && below != "metadata.managedFields" {
					value[key] = walk(below, child)
				}
			}
		case []any:
			for i, item := range value {
				value[i] = walk(path+itemName(item, i), item)
			}
		case string:
			if isSecret && strings.HasPrefix(path, "data.") || strings.HasPrefix(path, "binaryData.") {
				if decoded, ok := decode(value); ok && utf8.ValidString(decoded) {
					return encode(edit(path, decoded))
				}
			}
			return edit(path, value)
		default:
			if number, err := strconv.ParseInt(edit(path, fmt.Sprint(value)), 10, 64); err == nil {
				return number
			}
		}
		return value
	}
	walk("", object.Object)
	return object
}

// itemName prefers an item's name to its position, which changes when the chart adds another item.
func itemName(item any, position int) string {
	switch item := item.(type) {
	case map[string]any:
		if name, _ := item["name"].(string); name != "" {
			return "[" + name + "]"
		}
	case []any:
	default:
		return ""
	}
	return fmt.Sprintf("[%d]", position)
}

func encode(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func decode(text string) (string, bool) {
	decoded, err := base64.StdEncoding.DecodeString(text)
	return string(decoded), err == nil
}
