package replay

import "testing"

func TestDifferenceIsTheValueOnlyWhereBothVersionsShowIt(t *testing.T) {
	for name, test := range map[string]struct {
		was, is string
		cause   change
		want    string
		form    form
	}{
		"as it is":            {"id-x4821y", "id-x4977y", change{"4821", "4977"}, "4821", verbatim},
		"in lower case":       {"dbab3cx", "dbzz9qx", change{"aB3C", "ZZ9q"}, "ab3c", transformed},
		"lower by chance":     {"dbab3cx", "dbzz9qx", change{"ab3c", "ZZ9q"}, "ab3c", transformed},
		"in a word by chance": {"key=fe4821ab", "key=fe4c21ab", change{"4821", "9036"}, "fe4821ab", transformed},
	} {
		t.Run(name, func(t *testing.T) {
			s := difference(test.was, test.is, test.cause)
			if got := test.was[s.start:s.end]; got != test.want || s.form != test.form {
				t.Errorf("got %q in form %d, want %q in form %d", got, s.form, test.want, test.form)
			}
		})
	}
}
