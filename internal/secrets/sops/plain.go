package sops

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Plain is a decrypted file. It must not be written to disk.
type Plain struct {
	Content []byte
	// Values are those that were encrypted, for masking.
	Values []string
}

// identity lists the fields that name an object. Output needs them, so they are not masked even if they are encrypted.
var identity = []string{"apiVersion", "kind", "metadata", "type"}

// values finds what was encrypted: each value of the plain text that the encrypted one does not show.
func (f *File) values(plain string) (values []string) {
	if f.Format == Binary {
		return []string{plain}
	}
	shown := map[string]bool{}
	for _, value := range scalars(f.Format, f.text) {
		shown[value] = true
	}
	return slices.DeleteFunc(scalars(f.Format, plain), func(value string) bool { return value == "" || shown[value] })
}

func scalars(format Format, text string) (values []string) {
	if format == Dotenv || format == INI {
		lines, _ := parseLines(format, text)
		for _, line := range lines {
			values = append(values, line.text, strings.ReplaceAll(strings.Trim(line.text, `"'`), `\n`, "\n"))
		}
		return values
	}
	for _, document := range documents(text) {
		manifest := isManifest(document)
		eachScalar(document, nil, func(path []string, scalar *yaml.Node) {
			if tag := scalar.ShortTag(); tag != "!!bool" && tag != "!!null" && (!manifest || !slices.Contains(identity, path[0])) {
				values = append(values, scalar.Value)
				// Helm reads each number as a float, and prints a long one with an exponent.
				if number, err := strconv.ParseFloat(scalar.Value, 64); err == nil && tag == "!!int" && number >= 1e6 {
					values = append(values, fmt.Sprint(number))
				}
			}
		})
	}
	return values
}
