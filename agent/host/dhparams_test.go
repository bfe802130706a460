package host

import (
	"encoding/asn1"
	"encoding/pem"
	"math/big"
	"os"
	"testing"
)

func TestOnlyTheAgentsOwnDirectoryGetsDHParams(t *testing.T) {
	for name, c := range map[string]struct {
		files []string
		want  string
	}{
		"filled by an earlier release":  {[]string{markerFile, caFile}, ffdhe2048},
		"with parameters of its own":    {[]string{markerFile, caFile, dhParamsFile}, "theirs"},
		"an operator's":                 {[]string{caFile}, ""},
		"empty, for anyone to fill yet": {nil, ""},
	} {
		dir := TLSDir(t.TempDir())
		for _, file := range c.files {
			if err := os.WriteFile(dir.path(file), []byte("theirs"), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		err := dir.provideDHParams()
		path, exists := dir.DHParams()
		if got, _ := os.ReadFile(path); err != nil || string(got) != c.want || exists != (c.want != "") {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}

func TestTheDHGroupIsASafePrimeOf2048Bits(t *testing.T) {
	block, _ := pem.Decode([]byte(ffdhe2048))
	var group struct{ P, G *big.Int }
	if _, err := asn1.Unmarshal(block.Bytes, &group); err != nil {
		t.Fatal(err)
	}
	if group.P.BitLen() != 2048 || group.G.Int64() != 2 || !group.P.ProbablyPrime(0) || !new(big.Int).Rsh(group.P, 1).ProbablyPrime(0) {
		t.Errorf("the group is %v", group)
	}
}
