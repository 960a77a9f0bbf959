package replay

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"text/template"
	"time"

	"golang.org/x/crypto/bcrypt"
)

// Certificate has the fields of Sprig's type, which is not exported.
type Certificate struct{ Cert, Key string }

func isHashOf(hash, password string) bool {
	return bcrypt.CompareHashAndPassword([]byte(hash), []byte(password)) == nil
}

func decryptsTo(encrypted, password, text string) (same bool) {
	defer func() { _ = recover() }() // Sprig panics on a wrong length or padding
	decrypted, err := original[func(string, string) (string, error)]("decryptAES")(password, encrypted)
	return err == nil && decrypted == text
}

// sprigCertificate calls one of the functions that take or return Sprig's own type of certificate.
func sprigCertificate(name string, args ...any) (Value, error) {
	function := reflect.ValueOf(sprigFuncs[name])
	var in []reflect.Value
	for i, arg := range args {
		in = append(in, reflect.ValueOf(arg).Convert(function.Type().In(i)))
	}
	out := function.Call(in)
	made := out[0].Convert(reflect.TypeFor[Certificate]()).Interface().(Certificate)
	err, _ := out[1].Interface().(error)
	return Value{Text: Bytes(made.Cert), Key: Bytes(made.Key)}, err
}

// quickKey takes microseconds to make, where an RSA key takes up to seconds.
func quickKey() string { return original[func(string) string]("genPrivateKey")("ecdsa") }

// errNoSigningKey means that a certificate is needed from a CA of which only the certificate is left.
var errNoSigningKey = errors.New("the CA's key was never stored")

// subject is what a chart asks of a certificate.
type subject struct {
	name       string
	ips, hosts []any
	days       int
	signer     *Certificate
}

func addCertificates(funcs template.FuncMap, supply supplier) {
	issue := func(name string, s subject, args ...any) (Certificate, error) {
		in := &invocation{name: name, kind: certificate, args: args, fits: s.fits, signer: s.signer}
		in.generate = func() (Value, error) {
			if s.signer != nil && s.signer.Key == "" {
				return Value{}, errNoSigningKey
			}
			return sprigCertificate(name, args...)
		}
		in.standIn = func() (Value, error) {
			return sprigCertificate("genSelfSignedCertWithKey", s.name, s.ips, s.hosts, s.days, quickKey())
		}
		value, err := supply(in)
		return Certificate{string(value.Text), string(value.Key)}, err
	}
	funcs["genCA"] = func(name string, days int) (Certificate, error) {
		return issue("genCA", subject{name: name, days: days}, name, days)
	}
	funcs["genCAWithKey"] = func(name string, days int, key string) (Certificate, error) {
		return issue("genCAWithKey", subject{name: name, days: days}, name, days, key)
	}
	funcs["genSelfSignedCert"] = func(name string, ips, hosts []any, days int) (Certificate, error) {
		return issue("genSelfSignedCert", subject{name, ips, hosts, days, nil}, name, ips, hosts, days)
	}
	funcs["genSelfSignedCertWithKey"] = func(name string, ips, hosts []any, days int, key string) (Certificate, error) {
		return issue("genSelfSignedCertWithKey", subject{name, ips, hosts, days, nil}, name, ips, hosts, days, key)
	}
	funcs["genSignedCert"] = func(name string, ips, hosts []any, days int, ca Certificate) (Certificate, error) {
		return issue("genSignedCert", subject{name, ips, hosts, days, &ca}, name, ips, hosts, days, ca)
	}
	funcs["genSignedCertWithKey"] = func(name string, ips, hosts []any, days int, ca Certificate, key string) (Certificate, error) {
		return issue("genSignedCertWithKey", subject{name, ips, hosts, days, &ca}, name, ips, hosts, days, ca, key)
	}
	funcs["buildCustomCert"] = func(cert, key string) (Certificate, error) {
		value, err := sprigCertificate("buildCustomCert", cert, key)
		return Certificate{string(value.Text), string(value.Key)}, err
	}
	funcs["genPrivateKey"] = func(algorithm string) (string, error) {
		return supply.text(invocation{
			name: "genPrivateKey", kind: privateKey, args: []any{algorithm},
			generate: func() (Value, error) { return textValue(original[func(string) string]("genPrivateKey")(algorithm)) },
			standIn:  func() (Value, error) { return textValue(quickKey()) },
		})
	}
}

// fits reports whether a certificate is for these names.
func (s subject) fits(v Value) bool {
	cert := parseCertificate(string(v.Text))
	if cert == nil || cert.Subject.CommonName != s.name {
		return false
	}
	var wanted []string
	for _, ip := range s.ips {
		wanted = append(wanted, net.ParseIP(fmt.Sprint(ip)).String())
	}
	for _, host := range s.hosts {
		wanted = append(wanted, fmt.Sprint(host))
	}
	has := slices.Clone(cert.DNSNames)
	for _, ip := range cert.IPAddresses {
		has = append(has, ip.String())
	}
	slices.Sort(wanted)
	slices.Sort(has)
	return slices.Equal(wanted, has)
}

func isSignedBy(v Value, signer *Certificate) bool {
	cert, ca := parseCertificate(string(v.Text)), parseCertificate(signer.Cert)
	return cert != nil && ca != nil && ca.CheckSignature(cert.SignatureAlgorithm, cert.RawTBSCertificate, cert.Signature) == nil
}

// pemBlock also matches a block that is indented within a configuration file.
var pemBlock = regexp.MustCompile(`-----BEGIN [A-Z ]+-----[A-Za-z0-9+/=\s]+-----END [A-Z ]+-----`)

// unindented returns a block as Sprig writes it.
func unindented(block string) string {
	var text strings.Builder
	for line := range strings.Lines(strings.TrimSpace(block)) {
		text.WriteString(strings.TrimSpace(line) + "\n")
	}
	return text.String()
}

// parseCertificate returns the first certificate in a text, or nil.
func parseCertificate(text string) *x509.Certificate {
	block, _ := pem.Decode([]byte(unindented(pemBlock.FindString(text))))
	if block == nil {
		return nil
	}
	cert, _ := x509.ParseCertificate(block.Bytes) // nil for a key
	return cert
}

// madeByChart tells Sprig's certificates from those that a person or an issuer has put in their place.
func madeByChart(cert *x509.Certificate) bool {
	usages := []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	return len(cert.Subject.Names) <= 1 && len(cert.IssuingCertificateURL) == 0 && slices.Equal(cert.ExtKeyUsage, usages)
}

// renewalTime leaves a third of the lifetime, and at most 90 days, for a deploy to come. A certificate that somebody
// else has put there stays longer, since they may yet renew it.
func renewalTime(cert *x509.Certificate) time.Time {
	const day = 24 * time.Hour
	most := 14 * day
	if madeByChart(cert) {
		most = 90 * day
	}
	return cert.NotAfter.Add(-min(cert.NotAfter.Sub(cert.NotBefore)/3, most))
}

// Expiry says when a certificate has to be replaced.
type Expiry struct {
	Place
	// Renewal is the time from which a deploy renews it.
	Renewal, Expires time.Time
	madeByChart      bool
}

// Expiries lists the certificates in an object's fields, also those in base64.
func Expiries(c Copy) (expiries []Expiry) {
	for field, text := range c.Fields {
		if decoded, ok := decode(text); ok {
			text = decoded
		}
		for _, block := range pemBlock.FindAllString(text, -1) {
			if cert := parseCertificate(block); cert != nil {
				expiries = append(expiries, Expiry{Place{c.Object, field}, renewalTime(cert), cert.NotAfter, madeByChart(cert)})
			}
		}
	}
	slices.SortFunc(expiries, func(a, b Expiry) int { return strings.Compare(a.Field, b.Field) })
	return expiries
}
