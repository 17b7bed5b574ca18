package interpreter

import (
	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

// optionalPackages are large, so a template has a language's only if that was asked for.
var optionalPackages = map[string]string{
	apiv1.LanguageR:    "r-cran-irkernel",
	apiv1.LanguageJava: "default-jdk-headless",
}

// PackagesFor returns what optional languages need besides Packages.
func PackagesFor(languages []string) ([]string, error) {
	var packages []string
	for _, language := range languages {
		name, ok := optionalPackages[language]
		if !ok {
			return nil, errs.New(errs.Invalid, "%q is no optional language: those are %s and %s", language, apiv1.LanguageR, apiv1.LanguageJava)
		}
		packages = append(packages, name)
	}
	return packages, nil
}

func errMissingLanguage(language string) error {
	return errs.Field("language", "the sandbox's template lacks %.64q: run `hutch setup %s --with r,java`, and make a new sandbox",
		language, apiv1.InterpreterTemplate).With("reason", apiv1.ReasonUnsupportedLanguage)
}
