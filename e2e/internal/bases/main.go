// Command bases is a read-only registry for the lab's stand-in images. It answers for every tag of a name that it
// has, in any namespace, so that a project's FROM lines need no edit.
package main

import (
	"cmp"
	"encoding/json"
	"flag"
	"log"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"regexp"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// aliases has the stand-ins of the names that have none of their own.
var aliases = map[string]string{
	"alpine": "debian", "busybox": "debian", "ubuntu": "debian", "base": "debian", "base-debian12": "debian",
	"static-debian11": "static", "static-debian12": "static",
}

var route = regexp.MustCompile(`^/v2/(.+)/(manifests|blobs)/([^/]+)$`)

// layout is the folder of an OCI image layout, whose tags are the stand-ins' names.
type layout string

func (l layout) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/v2/" {
		return
	}
	match := route.FindStringSubmatch(r.URL.Path)
	if match == nil {
		http.NotFound(w, r)
		return
	}
	name, kind := path.Base(match[1]), match[2]
	blob := digest.Digest(match[3])
	if blob.Validate() != nil {
		blob = l.manifestOf(cmp.Or(aliases[name], name))
	}
	if blob == "" {
		http.Error(w, "the lab has no stand-in for "+name, http.StatusNotFound)
		return
	}
	if kind == "manifests" {
		w.Header().Set("Content-Type", ocispec.MediaTypeImageManifest)
	}
	w.Header().Set("Docker-Content-Digest", blob.String())
	http.ServeFile(w, r, filepath.Join(string(l), ocispec.ImageBlobsDir, blob.Algorithm().String(), blob.Encoded()))
}

// manifestOf reads the index each time, since the first builder serves the layout while it fills it.
func (l layout) manifestOf(name string) digest.Digest {
	var index ocispec.Index
	data, err := os.ReadFile(filepath.Join(string(l), ocispec.ImageIndexFile))
	if err == nil {
		err = json.Unmarshal(data, &index)
	}
	if err != nil {
		log.Print(err)
	}
	for _, manifest := range index.Manifests {
		if manifest.Annotations[ocispec.AnnotationRefName] == name {
			return manifest.Digest
		}
	}
	return ""
}

func main() {
	images := flag.String("images", "", "the folder of the OCI image layout")
	plain := flag.String("http", "", "the address to listen on")
	secure := flag.String("https", "", "the address to listen on with TLS")
	cert := flag.String("cert", "", "the certificate's file")
	key := flag.String("key", "", "the key's file")
	flag.Parse()
	if *secure != "" {
		go func() { log.Fatal(http.ListenAndServeTLS(*secure, *cert, *key, layout(*images))) }()
	}
	log.Fatal(http.ListenAndServe(*plain, layout(*images)))
}
