package hardware

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/drover-kvm/drover/pkg/cpu"
)

const traitPrefix = "HW_CPU_X86_"

// Trait is a CPU feature that a flavor asks a host to have or to lack.
type Trait struct {
	// Name is Nova's, and Feature libvirt's.
	Name, Feature string
	Forbidden     bool
}

// traitFeatures has the traits whose feature is not simply their name in lower case.
var traitFeatures = map[string]string{
	"AESNI": "aes", "CLMUL": "pclmuldq", "FMA3": "fma", "BMI": "bmi1", "SHA": "sha-ni", "TSX": "rtm",
	"SSE3": "pni", "SSE41": "sse4.1", "SSE42": "sse4.2", "NO_SSB": "amd-no-ssb", "SSBD": "ssbd",
	"AVX512VAES": "vaes", "AVX512GFNI": "gfni", "AVX512VPCLMULQDQ": "vpclmulqdq", "AVX512VPOPCNTDQ": "avx512-vpopcntdq",
	"AVX512BF16": "avx512-bf16", "AVX512FP16": "avx512-fp16", "AMXTILE": "amx-tile", "AMXBF16": "amx-bf16", "AMXINT8": "amx-int8",
	"AMD_SSBD": "amd-ssbd", "AMD_STIBP": "amd-stibp",
}

func featureOf(trait string) string {
	name := strings.TrimPrefix(trait, traitPrefix)
	bare := strings.TrimPrefix(strings.TrimPrefix(name, "INTEL_"), "AMD_")
	return cmp.Or(traitFeatures[name], traitFeatures[bare], cpu.FeatureName(strings.ReplaceAll(strings.ToLower(bare), "_", "-")))
}

func (s *Shape) readTrait(name, value string) error {
	trait := Trait{Name: name, Feature: featureOf(name), Forbidden: strings.EqualFold(value, "forbidden")}
	if !trait.Forbidden && !strings.EqualFold(value, "required") {
		return fmt.Errorf("%q is neither required nor forbidden", value)
	}
	s.Traits = append(s.Traits, trait)
	return nil
}

// Objection says why a host with some features does not suit the trait, or returns "". A host whose features are unknown suits any.
func (t Trait) Objection(features cpu.Set) string {
	switch has := features.Has(t.Feature); {
	case features.Empty() || has != t.Forbidden:
		return ""
	case has:
		return fmt.Sprintf("it has %s, and the VM's flavor forbids the trait %s", t.Feature, t.Name)
	default:
		return fmt.Sprintf("it lacks %s, and the VM's flavor requires the trait %s", t.Feature, t.Name)
	}
}
