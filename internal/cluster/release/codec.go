package release

import (
	"bytes"
	"compress/gzip"
	_ "crypto/sha256" // go-digest accepts only algorithms that are linked in
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

const (
	formatVersion = 1
	// MaxUnpacked bounds a record, and its manifests, once unpacked.
	MaxUnpacked = 64 << 20
)

// ErrNewer means that a record was written in a format that this shipit does not know.
var ErrNewer = errors.New("it was written by a newer shipit: upgrade shipit")

type envelope struct {
	Version int             `json:"version"`
	Body    json.RawMessage `json:"body"`
}

func encode(value any) ([]byte, error) {
	body, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	plain, err := json.Marshal(envelope{formatVersion, body})
	if err != nil {
		return nil, err
	}
	if len(plain) > MaxUnpacked {
		return nil, fmt.Errorf("it takes %d MiB, and the limit is %d MiB", len(plain)>>20, MaxUnpacked>>20)
	}
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	if _, err := writer.Write(plain); err != nil {
		return nil, err
	}
	err = writer.Close()
	return packed.Bytes(), err
}

func decode(packed []byte, into any) error {
	// The size is measured first, so that a record past the limit is refused without being held in memory.
	size, err := unpack(io.Discard, packed)
	if err != nil {
		return err
	}
	if size > MaxUnpacked {
		return fmt.Errorf("it unpacks to more than the limit of %d MiB", MaxUnpacked>>20)
	}
	plain := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	if _, err := unpack(plain, packed); err != nil {
		return err
	}
	var outer envelope
	if err := json.Unmarshal(plain.Bytes(), &outer); err != nil {
		return err
	}
	if outer.Version > formatVersion {
		return ErrNewer
	}
	if outer.Version < 1 {
		return errors.New("it names no format version")
	}
	// This decoder gives int64 for whole numbers, which unstructured objects require.
	return utiljson.Unmarshal(outer.Body, into)
}

func decodeRecord(packed []byte) (*Record, error) {
	record := &Record{}
	if err := decode(packed, record); err != nil {
		return nil, err
	}
	if record.Number < 1 {
		return nil, errors.New("it has no number")
	}
	// A digest becomes a file's name, and its methods panic if it is malformed.
	for _, image := range record.Images {
		for _, d := range image.Digests() {
			if err := d.Validate(); err != nil {
				return nil, fmt.Errorf("image %q: %w", image.Name, err)
			}
		}
	}
	return record, nil
}

func decodeManifests(packed []byte) (objects []*manifest.Object, err error) {
	if err := decode(packed, &objects); err != nil {
		return nil, err
	}
	if slices.Contains(objects, nil) {
		return nil, errors.New("one of them is empty")
	}
	return objects, nil
}

func unpack(to io.Writer, packed []byte) (int64, error) {
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return 0, err
	}
	return io.Copy(to, io.LimitReader(reader, MaxUnpacked+1))
}
