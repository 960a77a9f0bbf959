package overlay

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"sigs.k8s.io/kustomize/api/types"
	kyaml "sigs.k8s.io/kustomize/kyaml/yaml"
	"sigs.k8s.io/kustomize/kyaml/yaml/merge2"
)

// pipeValues has helm read encrypted values from named pipes. Kustomize would copy a valuesFile to a
// temporary file, and would give helm the paths of additionalValuesFiles, which hold ciphertext.
func (r *render) pipeValues(chart types.HelmChart, globals *types.HelmGlobals, dir string) (types.HelmChart, error) {
	chart.AdditionalValuesFiles = slices.Clone(chart.AdditionalValuesFiles)
	for i, name := range chart.AdditionalValuesFiles {
		values, encrypted, err := r.decryptedValues(dir, name)
		if encrypted && err == nil {
			chart.AdditionalValuesFiles[i], err = r.pipe(dir, values)
		}
		if err != nil {
			return chart, err
		}
	}
	home := cmp.Or(cmp.Or(globals, &types.HelmGlobals{}).ChartHome, types.HelmDefaultHome)
	if chart.Version != "" && chart.Repo != "" {
		home = filepath.Join(home, chart.Name+"-"+chart.Version)
	}
	name := cmp.Or(chart.ValuesFile, filepath.Join(home, chart.Name, "values.yaml"))
	if !disk.Exists(joinReal(dir, name)) && r.files.content[joinReal(dir, name)] == nil { // it may be pulled yet, so no answer is to be cached
		return chart, nil
	}
	values, encrypted, err := r.decryptedValues(dir, name)
	if !encrypted || err != nil {
		return chart, err
	}
	if values, err = withInline(values, chart); err != nil { // its text may quote a value
		return chart, fmt.Errorf("the values of the chart %s in %s cannot be merged with valuesInline\n  each must be a mapping, and valuesMerge one of merge, override and replace", chart.Name, name)
	}
	pipe, err := r.pipe(dir, values)
	chart.ValuesFile, chart.ValuesInline = ".shipit-no-values.json", nil
	chart.AdditionalValuesFiles = slices.Insert(chart.AdditionalValuesFiles, 0, pipe)
	r.serve(filepath.Join(dir, chart.ValuesFile), struct{}{})
	return chart, err
}

func (r *render) decryptedValues(dir, name string) (values []byte, encrypted bool, err error) {
	file, encrypted := r.readEncrypted(dir, name)
	return file.Content, encrypted, r.secretErr
}

// withInline merges as kustomize does.
func withInline(values []byte, chart types.HelmChart) ([]byte, error) {
	if len(chart.ValuesInline) == 0 {
		return values, nil
	}
	inline, err := kyaml.FromMap(chart.ValuesInline)
	if err != nil {
		return nil, err
	}
	file, err := kyaml.Parse(cmp.Or(string(values), "{}"))
	if err != nil {
		return nil, err
	}
	merged := inline
	switch chart.ValuesMerge {
	case "", "override":
		merged, err = merge2.Merge(inline, file, kyaml.MergeOptions{})
	case "merge":
		merged, err = merge2.Merge(file, inline, kyaml.MergeOptions{})
	case "replace":
	default:
		err = os.ErrInvalid
	}
	if err != nil {
		return nil, err
	}
	return merged.MarshalJSON()
}

// pipe serves content to one reader, and returns the pipe's path relative to dir.
func (r *render) pipe(dir string, content []byte) (string, error) {
	temporary, err := os.MkdirTemp("", "shipit-values-")
	path := filepath.Join(temporary, "values.yaml")
	if err == nil {
		r.cleanups = append(r.cleanups, func() { _ = os.RemoveAll(temporary) })
		err = syscall.Mkfifo(path, 0o600)
	}
	if err != nil {
		return "", fmt.Errorf("making a pipe for decrypted values: %w", err)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		if pipe, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
			_, _ = pipe.Write(content) // it fails only if the reader is gone
			_ = pipe.Close()
		}
	}()
	r.cleanups = append(r.cleanups, func() {
		for { // the writer still waits if helm has not run
			if reader, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0); err == nil {
				_ = reader.Close()
			}
			select {
			case <-done:
				return
			case <-time.After(time.Millisecond):
			}
		}
	})
	// Kustomize reads the file first, to check that it is below dir. That must not drain the pipe.
	alias := filepath.Join(dir, ".shipit-pipe.json")
	r.pipes[path] = alias
	r.serve(alias, struct{}{})
	r.serve(path, struct{}{})
	return filepath.Rel(dir, path)
}
