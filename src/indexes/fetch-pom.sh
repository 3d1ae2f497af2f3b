#!/bin/sh
# Has Maven, or else Gradle, fetch one small file from its repository. No plug-in runs.
if command -v mvn; then
  cat >pom.xml <<'END'
<project>
  <modelVersion>4.0.0</modelVersion>
  <parent><groupId>org.apache</groupId><artifactId>apache</artifactId><version>4</version><relativePath/></parent>
  <artifactId>probe</artifactId>
  <packaging>pom</packaging>
</project>
END
  exec mvn --batch-mode validate
fi
touch settings.gradle
cat >build.gradle <<'END'
repositories { mavenCentral() }
configurations { probe }
dependencies { probe 'org.apache:apache:4@pom' }
configurations.probe.resolve()
END
exec gradle --no-daemon help
