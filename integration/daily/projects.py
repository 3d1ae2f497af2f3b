"""Small projects, each with a dependency and a test."""

import json

from indexes import URL

PYTHON = {
    "requirements.txt": "greeting\n",
    "pyproject.toml": '[project]\nname = "demo"\nversion = "1"\nrequires-python = ">=3.9"\ndependencies = ["greeting"]\n',
    "test_demo.py": """import multiprocessing, unittest, greeting
class Demo(unittest.TestCase):
    def test_text(self):
        with multiprocessing.Manager() as manager:
            self.assertEqual(manager.list([greeting.TEXT])[0], "hello")
""",
}

NODE = {
    "package.json": json.dumps(
        {
            "type": "module",
            "scripts": {"test": "tsx demo.test.ts && vite build"},
            "dependencies": dict.fromkeys(["ms", "playwright-core", "tsx", "vite"], "*"),
        }
    ),
    "demo.test.ts": """import assert from 'node:assert'; import ms from 'ms'
const minute: number = ms('1m'); assert.equal(minute, 60000); console.log('tsx passed')""",
    "index.html": '<title>demo page</title><script type="module" src="/main.ts"></script>',
    "main.ts": "import ms from 'ms'; document.title = ms(1000)",
    "screenshot.js": """import { chromium } from 'playwright-core'
const browser = await chromium.launch({ executablePath: '/usr/bin/chromium' })
const page = await browser.newPage({ viewport: { width: 320, height: 200 } })
await page.setContent('<body style="background: rgb(0, 128, 0)">hello')
await page.screenshot({ path: 'page.png' })
await browser.close()""",
}

RUST = {
    "Cargo.toml": '[package]\nname = "demo"\nversion = "0.1.0"\nedition = "2021"\n[dependencies]\ngreeting = "1"\n',
    "src/lib.rs": '#[test] fn text() { assert_eq!(greeting::TEXT, "hello") }',
}

GO = {
    "go.mod": "module demo\ngo 1.19\nrequire example.org/greeting v1.0.0\n",
    "demo_test.go": """package demo
import ("testing"; "example.org/greeting")
func TestText(t *testing.T) { if greeting.Text != "hello" { t.Fail() } }
""",
}

PLUG_INS = {"compiler": "3.10.1", "resources": "3.3.0", "surefire": "2.22.3"}

JAVA = {
    "pom.xml": f"""<project><modelVersion>4.0.0</modelVersion><groupId>demo</groupId><artifactId>demo</artifactId>
<version>1</version><properties><maven.compiler.release>17</maven.compiler.release></properties>
<dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency>
</dependencies><build><plugins>{
        "".join(
            f"<plugin><artifactId>maven-{name}-plugin</artifactId><version>{version}</version></plugin>"
            for name, version in PLUG_INS.items()
        )
    }</plugins></build></project>""",
    "settings.gradle": "",
    "build.gradle": f"""apply plugin: 'java'
repositories {{ maven {{ url '{URL}/maven' }} }}
dependencies {{ testImplementation 'junit:junit:4.x' }}
test {{ testLogging.events 'passed' }}""",
    "src/test/java/DemoTest.java": """public class DemoTest {
  @org.junit.Test public void adds() { org.junit.Assert.assertEquals(2, 1 + 1); }
}""",
}
