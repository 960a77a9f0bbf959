package build

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/docker/cli/cli/config"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/internal/testkit/buildtest"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
	"github.com/shipit-k8s/shipit/internal/testkit/nodetest"
)

// loggedIn returns a client with the result of `docker login`, or with none if login is "".
func loggedIn(t *testing.T, host, login string) *Registry {
	defer config.SetDir(config.Dir())
	config.SetDir(t.TempDir())
	if login == "" {
		host, login = "other.invalid", "a:b" // with no entry at all, the machine's credential store would be asked
	}
	buildtest.Write(t, config.Dir(), files{"config.json": fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, host, base64.StdEncoding.EncodeToString([]byte(login)))})
	return NewRegistry(true)
}

// grant is one entry of a token's access claim.
type grant struct {
	Type    string   `json:"type"`
	Name    string   `json:"name"`
	Actions []string `json:"actions"`
}

// tokenService knows cook, who may do anything, and pusher, who may not pull. As with Quay, a
// repository is made by the first token for a push, and until then nobody has a right to it.
type tokenService struct {
	sign func([]grant) string

	mu      sync.Mutex
	created []string
}

func (s *tokenService) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	user, password, given := r.BasicAuth()
	if r.Method != http.MethodGet || given && password != "salt" {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	grants := []grant{}
	for _, scope := range r.URL.Query()["scope"] {
		parts := strings.Split(scope, ":")
		if !given || len(parts) != 3 {
			continue
		}
		g := grant{parts[0], parts[1], strings.Split(parts[2], ",")}
		if slices.Contains(g.Actions, "push") {
			s.created = append(s.created, g.Name)
		}
		if user == "pusher" {
			g.Actions = []string{"push"}
		}
		if slices.Contains(s.created, g.Name) {
			grants = append(grants, g)
		}
	}
	_, _ = fmt.Fprintf(w, `{"token": %q}`, s.sign(grants))
}

// imitatedRegistry holds one repository, shop/api.
type imitatedRegistry struct {
	realm  string
	absent int // the status for what is not there

	mu      sync.Mutex
	content map[string][]byte // by digest
	tags    map[string]string
	hidden  string // a tag that may not be read
}

func (g *imitatedRegistry) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	refuse := func(status int) {
		w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm=%q,service="test"`, g.realm))
		w.WriteHeader(status)
	}
	token, right := r.Header.Get("Authorization"), "push"
	if r.Method == http.MethodGet || r.Method == http.MethodHead {
		right = "pull"
	}
	kind, name, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/v2/shop/api/"), "/")
	switch data := g.content[name]; {
	case token == "":
		refuse(http.StatusUnauthorized)
	case r.URL.Path == "/v2/":
	case !strings.Contains(token, right) && g.absent == http.StatusForbidden:
		refuse(http.StatusForbidden)
	case !strings.Contains(token, right):
		refuse(http.StatusUnauthorized)
	case r.Method == http.MethodPost:
		w.Header().Set("Location", r.URL.Path+"1")
		w.WriteHeader(http.StatusAccepted)
	case r.Method == http.MethodPut:
		sum := digest.FromBytes(body).String()
		g.content[sum] = body
		if kind == "manifests" && name != sum {
			g.tags[name] = sum
		}
		w.Header().Set("Docker-Content-Digest", sum)
		w.WriteHeader(http.StatusCreated)
	case kind == "tags": // one on each page
		tags := slices.Sorted(maps.Keys(g.tags))
		page, _ := strconv.Atoi(r.FormValue("page"))
		if page+1 < len(tags) {
			w.Header().Set("Link", fmt.Sprintf(`<%s?page=%d>; rel="next"`, r.URL.Path, page+1))
		}
		_ = json.NewEncoder(w).Encode(map[string][]string{"tags": tags[page:min(page+1, len(tags))]})
	case name == g.hidden:
		refuse(http.StatusForbidden)
	case data == nil && g.tags[name] == "":
		refuse(g.absent)
	default:
		if data == nil {
			data = g.content[g.tags[name]]
		}
		w.Header().Set("Content-Type", ocispec.MediaTypeImageManifest)
		w.Header().Set("Content-Length", strconv.Itoa(len(data)))
		w.Header().Set("Docker-Content-Digest", digest.FromBytes(data).String())
		_, _ = w.Write(data)
	}
}

// firstDeploy makes the calls that `up` does, and then those of users with fewer rights.
func firstDeploy(t *testing.T, host string) {
	ctx, store, repo := t.Context(), nodetest.NewStore(t), host+"/shop/api"
	image := store.Image(t, store.Random(t, 1000)).Descriptor
	byDigest, registry := repo+"@"+image.Digest.String(), loggedIn(t, host, "cook:salt")
	wantFound := func(ref string, want bool) {
		t.Helper()
		if _, found, err := registry.Resolve(ctx, ref); err != nil || found != want {
			t.Fatalf("%s: found is %t, %v", ref, found, err)
		}
	}
	wantFound(repo+":one", false)
	wantFound(byDigest, false)
	must(t, registry.Push(ctx, byDigest, image, store))
	for _, ref := range []string{repo + ":one", repo + ":two"} {
		wantFound(ref, false)
		must(t, registry.Tag(ctx, ref, image))
		wantFound(ref, true)
	}
	for _, login := range []string{"", "cook:pepper"} {
		_, _, err := loggedIn(t, host, login).Resolve(ctx, repo+":three")
		wantError(t, err, "docker login "+host)
		wantError(t, loggedIn(t, host, login).Push(ctx, byDigest, image, store), "docker login "+host)
	}

	t.Log("a user who cannot see the tags does not move one")
	blind, other := loggedIn(t, host, "pusher:salt"), store.Image(t, store.Random(t, 1000)).Descriptor
	if blind.Push(ctx, repo+"@"+other.Digest.String(), other, store) == nil {
		_, _, err := blind.Resolve(ctx, repo+":one")
		wantError(t, err, "may pull and push")
	}
	wantError(t, blind.Tag(ctx, repo+":one", other), "may pull and push")
}

func TestRegistriesThatDenyWhatDoesNotExist(t *testing.T) {
	for _, absent := range []int{http.StatusNotFound, http.StatusUnauthorized, http.StatusForbidden} {
		t.Run(strconv.Itoa(absent), func(t *testing.T) {
			tokens := httptest.NewServer(&tokenService{sign: func(grants []grant) string { return fmt.Sprint(grants) }})
			defer tokens.Close()
			imitated := &imitatedRegistry{realm: tokens.URL, absent: absent, content: map[string][]byte{}, tags: map[string]string{}}
			server := httptest.NewServer(imitated)
			defer server.Close()
			host := server.Listener.Addr().String()
			firstDeploy(t, host)

			imitated.mu.Lock()
			imitated.hidden = "two"
			imitated.mu.Unlock()
			_, _, err := loggedIn(t, host, "cook:salt").Resolve(t.Context(), host+"/shop/api:two")
			wantError(t, err, "403")
		})
	}
}

func TestDockerHubsRefusalNamesTheNamespace(t *testing.T) {
	wantError(t, registryError("pushing", "docker.io/api:1", docker.ErrInvalidAuthorization), "namespace library", "docker.io/USER")
	wantError(t, registryError("pushing", "pi/api:1", docker.ErrInvalidAuthorization), "Docker Hub's namespace pi")
}

// signer returns a function that makes the tokens of a real registry, and the certificate to check them with.
func signer(t *testing.T) (sign func([]grant) string, certPEM []byte) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	expiry := time.Now().Add(time.Hour)
	template := &x509.Certificate{NotAfter: expiry, IsCA: true, BasicConstraintsValid: true}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	encode := base64.RawURLEncoding.EncodeToString
	return func(grants []grant) string {
		access, _ := json.Marshal(grants)
		text := encode(fmt.Appendf(nil, `{"typ": "JWT", "alg": "ES256", "x5c": [%q]}`, base64.StdEncoding.EncodeToString(cert))) + "." +
			encode(fmt.Appendf(nil, `{"iss": "test", "aud": "test", "exp": %d, "access": %s}`, expiry.Unix(), access))
		sum := sha256.Sum256([]byte(text))
		r, s, _ := ecdsa.Sign(rand.Reader, key, sum[:])
		return text + "." + encode(append(r.FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))...))
	}, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})
}

func TestRegistryWithTokens(t *testing.T) {
	labtest.Require(t)
	sign, cert := signer(t)
	tokens := httptest.NewServer(&tokenService{sign: sign})
	defer tokens.Close()
	const host = "127.0.0.50:5000"
	dir := t.TempDir()
	buildtest.Write(t, dir, files{"cert.pem": string(cert), "config.yml": fmt.Sprintf(`version: 0.1
http: {addr: %q}
storage: {filesystem: {rootdirectory: %[2]s/data}}
auth: {token: {realm: %q, service: test, issuer: test, rootcertbundle: %[2]s/cert.pem}}
`, host, dir, tokens.URL)})
	server := exec.Command("docker-registry", "serve", dir+"/config.yml")
	must(t, server.Start())
	defer func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	}()
	nodetest.Eventually(t, "the registry listens", func() bool {
		conn, err := net.Dial("tcp", host)
		return err == nil && conn.Close() == nil
	})
	firstDeploy(t, host)
}
